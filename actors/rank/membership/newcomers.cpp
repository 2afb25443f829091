#include "actors/rank/membership/newcomers.hpp"

#include "actors/protocol/codec.hpp"
#include "runtime/system/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

namespace antiphon {

void Newcomers::add(std::shared_ptr<Newcomer> newcomer) {
  const PeerName name = newcomer->contact().name;
  if (std::ssize(waiting_) >= max_grown_ranks) {
    newcomer->refuse(failure(ErrorCode::resource_exhausted,
                             fmt::format("{} newcomers are waiting already", waiting_.size())));
  } else if (!is_cut_off_ && !remove(name)) {  // Two newcomers with one name both retry.
    waiting_.push_back({std::move(newcomer), std::nullopt});
  }
}

bool Newcomers::remove(PeerName name) noexcept {
  return std::erase_if(waiting_, [&](const Entry& each) {
           return each.newcomer->contact().name == name;
         }) > 0;
}

void Newcomers::offer_to(Context sequence, std::vector<Contact>& contacts) {
  for (Entry& each : waiting_) {
    if (each.offered_to.value_or(sequence) == sequence) {
      each.offered_to = sequence;
      contacts.push_back(each.newcomer->contact());
    }
  }
}

void Newcomers::answer(Context sequence, const Welcome& welcome) {
  const std::vector<std::byte> encoded = welcome.encode();
  const auto try_answer = [&](Newcomer& newcomer) {
    const Contact& contact = newcomer.contact();
    if (std::ranges::count(welcome.contacts, contact.name, &Contact::name) > 0) {
      newcomer.admit(encoded);
      return true;
    }
    for (const Contact& member : welcome.contacts) {
      if (std::string reason = why_cannot_link(member, contact); !reason.empty()) {
        newcomer.refuse(failure(ErrorCode::invalid_argument, std::move(reason)));
        return true;
      }
      if (short_name(member.name) == short_name(contact.name)) {
        return true;  // The newcomer retries under a new name.
      }
    }
    return false;
  };
  for (Entry& each : waiting_) {
    if (each.offered_to == sequence) {
      each.offered_to.reset();
      each.newcomer = try_answer(*each.newcomer) ? nullptr : each.newcomer;
    }
  }
  std::erase_if(waiting_, [](const Entry& each) { return !each.newcomer; });
}

void Newcomers::withdraw_from(Context sequence) noexcept {
  std::erase_if(waiting_, [&](const Entry& each) { return each.offered_to == sequence; });
}

}  // namespace antiphon
