#pragma once

#include "actors/api/rank_system.hpp"
#include "runtime/futures/completion_pool.hpp"
#include "runtime/futures/host.hpp"
#include "runtime/loop/loop.hpp"
#include "runtime/system/fork.hpp"

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

namespace antiphon::detail {

/// What a runtime, its groups and its futures share. Shutdown empties it; the rest stays for as
/// long as any of them does, and answers every call with an error.
class RuntimeState final : public Host,
                           public Offstage,
                           public std::enable_shared_from_this<RuntimeState> {
 public:
  explicit RuntimeState(RankConfig config);
  ~RuntimeState() override;

  [[nodiscard]] const std::shared_ptr<const Members>& world() const noexcept { return world_; }
  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] Loop& loop() noexcept { return loop_; }
  [[nodiscard]] std::string_view transport_to(int peer) const noexcept {
    return transports_[static_cast<std::size_t>(peer)];
  }

  [[nodiscard]] std::string transport_reason(int peer) const { return transport_reason_(peer); }
  /// A number that no other call gives, on any rank of the job.
  [[nodiscard]] std::uint64_t unique_number() noexcept {
    return (numbers_given_.fetch_add(1) * max_ranks) + static_cast<std::uint64_t>(world_->rank());
  }

  /// Loads it on first use. Null if it is not to be used, or is not there. Throws `Error` if the
  /// program has named a file that will not do.
  [[nodiscard]] std::shared_ptr<const nccl::Library> nccl();

  /// The state of an operation that has succeeded.
  [[nodiscard]] std::shared_ptr<ValueState<void>> success() noexcept;

  /// Throws `Error`.
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes);
  void post(AnyOperation operation);
  /// Returns whether it is on its way. Otherwise it must be posted as an operation.
  [[nodiscard]] bool send_at_once(const Postcard& postcard);
  void cancel(AnyOperation operation);
  /// Makes a message that `receive`, or its like, has taken from `rank` unmatched again. Returns
  /// false if there is no memory for that, or this runtime has shut down.
  bool take_back(const Operation& receive, int rank, Tag tag, std::uint64_t arrival,
                 std::span<const Buffer> parts) noexcept;
  void abort(std::shared_ptr<const Members> team, Context context, const Error& error);

  [[nodiscard]] Counters counters();
  [[nodiscard]] std::vector<OperationRecord> flight_record();

  /// Refuses new operations and starts to close the links. The state says when they are closed.
  std::shared_ptr<State> begin_shutdown(ShutdownReason reason = ShutdownReason::normal);
  void shutdown(Timeout timeout, ShutdownReason reason = ShutdownReason::normal) noexcept;

  void drive(const std::atomic<bool>& done, TimePoint deadline) override {
    check_process();
    loop_.drive(done, deadline);
  }
  void attend() noexcept override { loop_.attend(); }
  void poll() override {
    check_process();
    loop_.poll();
  }
  CompletionPool& completion_pool() noexcept override { return *completion_pool_; }
  void warn(std::string text) override;
  void finish_at_exit() noexcept override;
  void run_users_code(std::function<void()> task) override;
  void resume(std::weak_ptr<Job> job) override;

 private:
  class Visit;

  /// Throws in a forked child, which would otherwise take its parent's frames.
  void check_process() const {
    if (fork_guard_.is_forked_child()) {
      throw refusal();
    }
  }
  /// Why a visit has been turned away.
  [[nodiscard]] Error refusal() const;
  template <class Look>
  void inspect(Look look);
  void close_links(TimePoint deadline, ShutdownReason reason) noexcept;
  void tear_down() noexcept;

  std::shared_ptr<const Members> world_;
  Settings settings_;
  std::vector<std::string_view> transports_;
  std::function<std::string(int)> transport_reason_;
  Executor users_code_;
  std::atomic<std::uint64_t> numbers_given_ = 0;
  std::shared_ptr<CompletionPool> completion_pool_;
  Loop loop_;
  Journal journal_;
  Ledger ledger_{loop_, journal_};
  std::shared_ptr<Heap> heap_;
  std::unique_ptr<RankSystem> troupe_;

  const ForkGuard fork_guard_;
  std::shared_ptr<RuntimeState> kept_in_child_;  ///< So that a forked child never destroys this.
  std::mutex nccl_mutex_;
  std::optional<std::shared_ptr<const nccl::Library>> nccl_;

  std::mutex shutdown_mutex_;
  std::atomic<bool> sealed_ = false;         ///< No new visit may begin.
  std::atomic<bool> has_shut_down_ = false;  ///< The program's `log` function may be gone.
  std::atomic<int> visits_ = 0;
};

inline RuntimeState& runtime_of(const Operation& operation) noexcept {
  return static_cast<RuntimeState&>(*operation.state->host());
}

}  // namespace antiphon::detail
