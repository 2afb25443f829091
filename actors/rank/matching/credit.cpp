#include "actors/rank/matching/credit.hpp"

#include "actors/protocol/rpc.hpp"

#include <algorithm>

namespace antiphon {
namespace {

/// Bounds the wants that a sender keeps for receives that have ended. It is not tuned.
constexpr std::size_t max_stale_wants = 1024;

}  // namespace

void Credit::grant(PeerId source) {
  Account& own = account(source);
  own.announced = own.refunded;
  own.needed = 0;
  out_of_credit_.erase(source);
  if (peers_.find(source) != nullptr) {  // A message may outlast the memory of its sender.
    peers_.send_control(source, FrameKind::credit, 0, own.refunded + budget_);
  }
}

void Credit::on_out_of_credit(PeerId source, std::uint64_t needed) {
  if (account(source).refunded + budget_ >= needed) {
    grant(source);
    return;
  }
  out_of_credit_.insert(source);
  account(source).needed = needed;
  for (const Pattern& pattern : patterns_for(source)) {
    send_want(source, pattern.context, pattern.tag);
  }
  account(source).wants = 0;
}

// A server has a pattern for each of its clients, so a client's is looked up and not searched for.
std::vector<Pattern> Credit::patterns_for(PeerId source) const {
  const std::optional<ServicePeer>& service = peers_.connect(source).service;
  if (service && service->is_client) {
    const Pattern requests{request_context(service_context), source, any_tag};
    return std::vector(posted_.waits_for(requests.context, source, any_tag) ? 1 : 0, requests);
  }
  std::vector<Pattern> patterns = posted_.patterns();
  std::erase_if(patterns, [&](const Pattern& pattern) {
    return pattern.source != source && (pattern.source != Pattern::any_peer || service);
  });
  return patterns;
}

void Credit::send_wants(const ReceiveOperation& receive) {
  for (auto next = out_of_credit_.begin(); next != out_of_credit_.end();) {
    const PeerId source = *next++;
    if (receive.from.any() ? !receive.members->contains(source)
                           : !std::ranges::binary_search(receive.from.ranks(), source)) {
      continue;
    }
    // A credit frame, even with the same limit, makes the sender forget its wants and ask again.
    if (account(source).wants > max_stale_wants + posted_.size()) {
      grant(source);
    } else {
      send_want(source, receive.context, receive.tag);
    }
  }
}

void Credit::on_offer_answered(PeerId source, Context context, Tag tag) {
  // Any tag first: an offer is declined so that a receive of any tag can get an older message.
  for (const TagFilter filter : {TagFilter(any_tag), TagFilter(tag)}) {
    if (out_of_credit_.contains(source) && posted_.waits_for(context, source, filter)) {
      send_want(source, context, filter);
    }
  }
}

void Credit::send_want(PeerId source, Context context, TagFilter tag) {
  ++account(source).wants;
  const auto exact = tag.tag();
  peers_.send_control(source, exact ? FrameKind::want : FrameKind::want_any, context,
                      exact.value_or(Tag{}).value);
}

}  // namespace antiphon
