#pragma once

#include <antiphon/message_stream.hpp>

#include "actors/api/call.hpp"
#include "actors/operations/message_batch.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

namespace antiphon {

/// What the copies of one `MessageStream` share. It posts the stream's receives.
class detail::StreamState : public std::enable_shared_from_this<StreamState> {
 public:
  static constexpr const char* name = "recv_stream";

  StreamState(const Group& group, SourceFilter from, TagFilter tag, const CallOptions& options)
      : group_(group),
        from_(std::move(from)),
        tag_(tag),
        options_{options.timeout.value_or(no_timeout), options.deadline, stop_.get_token()},
        on_callers_stop_(options.stop_token, [this] { stop(); }) {}

  Future<std::optional<Message>> next() const {
    return receive<std::optional<Message>>(ReceiveMode::next, nullptr);
  }

  /// Completes once `batch` has a message, with all that have arrived by then.
  Future<void> fill(MessageBatch& batch) const {
    return receive<void>(ReceiveMode::multishot, &batch);
  }

  /// Makes a message of a batch unmatched again. Returns false if it is lost instead.
  [[nodiscard]] bool requeue(const MessageBatch::Item& item) const {
    State state(runtime());
    ReceiveOperation receive;
    Call::set_group(receive, group_);
    receive.state = &state;
    receive.arrival = item.arrival;
    return antiphon::requeue(receive, item.message, nullptr);
  }

  void stop() noexcept { stop_.request_stop(); }
  [[nodiscard]] const std::stop_token& stop_token() const noexcept { return options_.stop_token; }
  [[nodiscard]] const std::shared_ptr<RuntimeState>& runtime() const noexcept {
    return Call::runtime(group_);
  }

 private:
  template <class T>
  Future<T> receive(ReceiveMode mode, MessageBatch* batch) const {
    return Call::start<ReceiveOperation, T>(group_, name, options_, [&](ReceiveOperation& each) {
      each.mode = mode;
      each.batch = batch;
      each.stream_stop = stop_token();
      each.stream = shared_from_this();
      if (!set_pattern(each, from_, tag_)) {
        throw failure(ErrorCode::peer_left, "it has no sender");
      }
    });
  }

  Group group_;
  SourceFilter from_;
  TagFilter tag_;
  std::stop_source stop_;
  CallOptions options_;
  std::stop_callback<std::function<void()>> on_callers_stop_;
};

}  // namespace antiphon
