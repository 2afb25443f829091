#pragma once

#include <antiphon/group.hpp>
#include <antiphon/message_stream.hpp>

#include "actors/api/call.hpp"
#include "actors/api/receives.hpp"
#include "actors/messaging/harvest.hpp"

#include <stop_token>
#include <utility>

namespace antiphon {

/// The receives of one stream.
class detail::StreamState : public std::enable_shared_from_this<StreamState> {
 public:
  StreamState(const Group& group, SourceFilter from, TagFilter tag, const CallOptions& options)
      : group_(group),
        from_(std::move(from)),
        tag_(tag),
        options_{options.timeout.value_or(no_timeout), options.deadline, stop_.get_token()},
        on_outer_stop_(options.stop_token, [this] { stop(); }) {}

  Future<std::optional<Message>> next() const {
    return receive<std::optional<Message>>(Purpose::next, nullptr);
  }

  /// Completes once `harvest` has a message, or more if they are there.
  Future<void> reap(Harvest& harvest) const { return receive<void>(Purpose::harvest, &harvest); }

  /// Returns false if the message is lost instead.
  [[nodiscard]] bool give_back(const Harvest::Item& item) const {
    Operation place;
    Call::address(place, group_);
    return engine()->take_back(place, item.message.source(), item.message.tag(), item.arrival,
                               item.message.parts());
  }

  void stop() noexcept { stop_.request_stop(); }
  [[nodiscard]] const std::stop_token& stop_token() const noexcept { return options_.stop_token; }
  [[nodiscard]] const std::shared_ptr<RuntimeState>& engine() const noexcept {
    return Call::engine(group_);
  }

  static constexpr const char* name = "recv_stream";

 private:
  template <class T>
  Future<T> receive(Purpose purpose, Harvest* harvest) const {
    return Call::start<ReceiveOperation, T>(group_, name, options_, [&](ReceiveOperation& each) {
      each.purpose = purpose;
      each.harvest = harvest;
      each.stream_stop = stop_token();
      each.stream = shared_from_this();
      if (!aim(each, from_, tag_)) {
        throw failure(ErrorCode::peer_left, "it has no sender");
      }
    });
  }

  Group group_;
  SourceFilter from_;
  TagFilter tag_;
  std::stop_source stop_;
  CallOptions options_;
  std::stop_callback<std::function<void()>> on_outer_stop_;
};

}  // namespace antiphon
