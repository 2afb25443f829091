#pragma once

#include <antiphon/runtime.hpp>

#include "actors/api/rank_system.hpp"
#include "runtime/futures/host.hpp"
#include "runtime/system/fork.hpp"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace antiphon::detail {

/// What a runtime, its groups and its futures share. After the shutdown it stays for as long as any
/// of them does, and answers every call with an error.
class RuntimeState final : public Host, public std::enable_shared_from_this<RuntimeState> {
 public:
  explicit RuntimeState(RankConfig config);
  ~RuntimeState() override;

  [[nodiscard]] const std::shared_ptr<const Members>& world() const noexcept { return world_; }
  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] const Log& log() const noexcept { return log_; }
  [[nodiscard]] Loop& loop() noexcept { return loop_; }
  [[nodiscard]] const RankAddress& rank_actor() const noexcept { return system_.rank(); }
  [[nodiscard]] JoinState& joins() noexcept { return joins_; }
  /// Where the library's own coroutines run. It is empty, except in the simulator.
  [[nodiscard]] const Executor& executor() const noexcept { return executor_; }
  [[nodiscard]] WorkerPool& worker_pool() const noexcept { return system_.worker_pool(); }
  [[nodiscard]] std::string_view transport_to(PeerId peer) const noexcept {
    return system_.transport_to(peer);
  }
  [[nodiscard]] std::string_view transport_to(const Members& members, int rank) const noexcept;
  [[nodiscard]] std::string transport_reason(PeerId peer) const { return transport_reason_(peer); }

  /// Sends a message to the rank actor. If it returns false, `post_error` says why it could not.
  template <class Message>
  bool post(Message message) noexcept {
    return !fork_guard_.is_forked_child() && antiphon::post(system_.rank(), std::move(message));
  }
  /// Sends `Post`. `state` is the only reference to the operation's future.
  bool post_operation(Operation& operation, std::shared_ptr<State>& state) noexcept {
    const auto send_post = [this, &operation] {
      send(system_.rank(), message::Post{{}, &operation});
    };
    return !fork_guard_.is_forked_child() &&
           loop_.post_operation(send_post, operation.completion, state);
  }
  [[nodiscard]] Error post_error() const;
  /// Sends `Cancel`. If `operation` is `unowned`, the message has been handled on return.
  void cancel(const std::shared_ptr<Operation>& operation);

  /// A number that no other call returns, in any process, except by a chance of 2^-64.
  [[nodiscard]] std::uint64_t unique_number() noexcept {
    return hash_combine(job_id_ + static_cast<std::uint64_t>(world_->rank()),
                        numbers_given_.fetch_add(1));
  }
  /// Loads NCCL on first use. Null if it is turned off or missing. Throws `Error` if the program
  /// has named a file that cannot be used.
  [[nodiscard]] std::shared_ptr<const nccl::Library> nccl();
  /// The state of a future of this runtime that has succeeded.
  [[nodiscard]] std::shared_ptr<ValueState<void>> success();
  /// Throws `Error`.
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes);
  [[nodiscard]] Diagnostics diagnostics(bool with_records);

  /// Refuses new operations and starts to close the links. The state is ready when they are closed.
  std::shared_ptr<State> begin_shutdown(ShutdownReason reason = ShutdownReason::normal);
  void shutdown(Timeout timeout, ShutdownReason reason = ShutdownReason::normal) noexcept;

  void drive(const std::atomic<bool>& done, TimePoint deadline, const State* awaited) override {
    check_process();
    loop_.drive(done, deadline, awaited);
  }
  void note_active_waiter() noexcept override { loop_.waiters().note_active(); }
  void note_wait_on_ready_future() noexcept override {
    loop_.waiters().note_wait_on_ready_future();
  }
  void poll() override {
    check_process();
    loop_.poll();
  }
  CompletionPool& completion_pool() noexcept override { return *completion_pool_; }
  void warn(std::string text) override;
  void finish_at_exit() noexcept override;

  [[nodiscard]] bool is_forked_child() const noexcept { return fork_guard_.is_forked_child(); }
  /// Throws in a forked child, which would otherwise take its parent's frames.
  void check_process() const {
    if (fork_guard_.is_forked_child()) {
      throw post_error();
    }
  }

 private:
  void close_links(TimePoint deadline, ShutdownReason reason) noexcept;
  void stop_actors() noexcept;

  const std::shared_ptr<const Members> world_;
  const Settings settings_;
  const std::function<std::string(PeerId)> transport_reason_;
  const std::shared_ptr<CompletionPool> completion_pool_;
  const Log log_;
  const Executor executor_;
  const std::uint64_t job_id_;
  std::atomic<std::uint64_t> numbers_given_ = 0;
  JoinState joins_;

  std::mutex resources_mutex_;
  std::shared_ptr<Heap> heap_;
  std::optional<std::shared_ptr<const nccl::Library>> nccl_;

  Loop loop_;
  RankSystem system_;
  const ForkGuard fork_guard_;
  std::shared_ptr<RuntimeState> kept_in_child_;  ///< So that a forked child never destroys this.

  std::mutex shutdown_mutex_;
  Diagnostics last_diagnostics_;
  std::atomic<bool> has_shut_down_ = false;  ///< The program's `log` function may be gone.
};

inline RuntimeState& runtime_of(const Operation& operation) noexcept {
  return static_cast<RuntimeState&>(*operation.state->host());
}

}  // namespace antiphon::detail
