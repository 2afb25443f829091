#pragma once

#include <antiphon/rpc/server.hpp>

#include "actors/api/runtime_state.hpp"
#include "actors/operations/server_operations.hpp"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <unordered_set>
#include <vector>

namespace antiphon {

/// Runs a server's handlers off the loop, and sends the rank actor `HandlerDone` for each call.
///
/// One thread at a time empties the queue. That thread then runs the loop for a moment, so in
/// steady traffic a request is received, handled and answered without a change of thread. The queue
/// has at most `max_in_flight_per_client` calls of each client, and an item for each client that
/// has disconnected.
class Dispatcher final : public ServerQueue, public std::enable_shared_from_this<Dispatcher> {
 public:
  Dispatcher(std::shared_ptr<detail::RuntimeState> runtime, const rpc::ServerOptions& options);

  /// A thread that runs the loop in a wait for `ended` also runs the handlers.
  void set_future(const detail::State& ended) noexcept { ended_ = &ended; }
  void push(Item item) override;

  void set_handler(rpc::Method method, detail::RequestHandler handler);
  /// From now on, a call of a method without a handler fails at once.
  void end_setup();
  /// Waits for the running handlers, cancels their futures and waits for those, and destroys the
  /// program's functions. Later calls are not executed.
  void close() noexcept;

 private:
  class PendingReply;
  using Lock = std::unique_lock<std::mutex>;
  using Call = std::shared_ptr<ServedCall>;

  /// For the holder of the loop.
  void start_run();
  void run() noexcept;
  /// Waits briefly for an item. If none comes, the run ends, and the next `push` starts another.
  [[nodiscard]] std::optional<Item> next_item(Lock& lock);
  void submit(const Executor& executor, Item item) noexcept;
  /// Answers a call that the executor has not run.
  void drop(Item& item) noexcept;
  void handle(Item item) noexcept;
  void run_handler(const Call& call, const detail::RequestHandler& handler);
  /// Whether `item` is a call that must wait for its handler to be set.
  [[nodiscard]] bool must_defer(const Item& item) const;
  void defer(Call call, Lock& lock);
  void requeue_deferred(Lock lock);

  void reply(Call call, rpc::Reply reply) noexcept;
  void fail(Call call, const std::exception_ptr& thrown) noexcept;
  void refuse(Call call, ErrorCode code, std::string reason);
  void report(Call call) noexcept { runtime_->post(message::HandlerDone{std::move(call)}); }
  [[nodiscard]] TimePoint now() const noexcept { return runtime_->loop().clock().now(); }

  const std::shared_ptr<detail::RuntimeState> runtime_;
  const detail::State* ended_ = nullptr;
  std::atomic<bool> has_items_ = false;

  std::mutex mutex_;
  std::deque<Item> queue_;
  bool is_running_ = false;  ///< A thread is emptying the queue, or is about to.
  Executor executor_;
  std::map<rpc::Method, std::shared_ptr<const detail::RequestHandler>> handlers_;
  std::shared_ptr<const std::function<void(const rpc::Peer&)>> on_disconnect_;

  std::optional<TimePoint> setup_end_;  ///< Empty after `end_setup`.
  std::vector<Call> deferred_;

  bool is_closed_ = false;
  int running_handlers_ = 0;
  std::condition_variable handler_returned_;
  std::unordered_set<std::shared_ptr<detail::ValueState<rpc::Reply>>> pending_futures_;
};

}  // namespace antiphon
