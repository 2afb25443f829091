#include "actors/messaging/quay.hpp"

#include "actors/messaging/download.hpp"
#include "actors/routing/router.hpp"

#include <algorithm>

namespace antiphon {

bool Quay::needs_download(const SendOperation& send) const noexcept {
  return send.reads_gpu() && send.bytes <= router_.settings().eager_limit();
}

void Quay::add(const Send& send) {
  lines_[send->context].sends.push_back(send);
  move_up(send->context);
}

void Quay::move_up(Context context) {
  Line& line = lines_.at(context);
  for (; !line.download && !line.sends.empty(); line.sends.pop_front()) {
    const Send send = line.sends.front();
    if (needs_download(*send)) {
      try {
        line.download = Download::start(router_, send, send->parts,
                                        std::bind_front(&Quay::on_downloaded, this, send));
        return;
      } catch (const Error& error) {
        ledger_.fail(*send, error);
      }
    } else {
      embark_(send);
    }
  }
  if (line.sends.empty()) {
    lines_.erase(context);
  }
}

void Quay::on_downloaded(const Send& send, const std::optional<Error>& error) {
  if (error) {
    fail(*send, *error);
    return;
  }
  std::vector<ConstBuffer> copies;
  for (const std::byte* next = send->gpu->downloaded.data();
       const ConstBuffer& part : send->parts) {
    next += copies.emplace_back(next, part.count(), part.type()).size_bytes();
  }
  send->set_parts(copies);
  lines_.at(send->context).download.reset();
  move_up(send->context);
}

bool Quay::fail(SendOperation& send, const Error& error) {
  const Context context = send.context;
  if (!holds(context)) {
    return false;
  }
  Line& line = lines_.at(context);
  const auto place = std::ranges::find(line.sends, &send, &Send::get);
  if (place == line.sends.end()) {
    return false;
  }
  if (place == line.sends.begin()) {
    std::exchange(line.download, nullptr)->abandon();
  }
  ledger_.fail(send, error);
  line.sends.erase(place);
  move_up(context);
  return true;
}

void Quay::fail_all(const std::function<Error(const SendOperation&)>& error_for) {
  for (const auto& [context, line] : std::exchange(lines_, {})) {
    line.download->abandon();
    for (const Send& send : line.sends) {
      ledger_.fail(*send, error_for(*send));
    }
  }
}

}  // namespace antiphon
