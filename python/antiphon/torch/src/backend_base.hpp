#pragma once

#include "coalesced_work.hpp"
#include "scheduler.hpp"
#include "timeout_extensions.hpp"
#include "version.hpp"
#include "work.hpp"

#include <map>
#include <mutex>
#include <utility>

namespace antiphon::torch_backend {

using c10d::OpType;

// An older torch lacks some of the methods that these classes override.
// NOLINTBEGIN(modernize-use-override, readability-identifier-naming)

struct BackendOptions : c10d::Backend::Options {
  explicit BackendOptions(std::chrono::milliseconds limit) : Options("antiphon", limit) {}
  c10::intrusive_ptr<Options> clone() const { return c10::make_intrusive<BackendOptions>(*this); }
};

/// The state of a process group that `reconfigure` replaces.
struct Communicator {
  void abort(std::string_view reason) const {
    status->watchdog->stop();
    status->set_first_error(c10d::ErrorType::COMM_ERROR);
    main->group.abort(reason);
  }

  std::shared_ptr<Sequence> main;
  std::shared_ptr<GroupStatus> status;
  Scheduler scheduler;
  std::atomic<std::uint64_t> key_count = 0;
};

/// The state of a c10d backend: its communicator, timeouts and hooks. It schedules the operations
/// that `BackendOperations` describes.
class BackendBase : public c10d::Backend {
 public:
  BackendBase(int rank, int size, std::chrono::milliseconds timeout)
      : c10d::Backend(rank, size), options_(c10::make_intrusive<BackendOptions>(timeout)) {}

  /// Null for a group with `enable_reconfigure`, until it has been reconfigured. A call must use
  /// only one result of this, since another thread may reconfigure the group.
  std::shared_ptr<Communicator> find_communicator() {
    const std::scoped_lock lock(mutex_);
    // torch names a group after constructing its backend, so the first use reads the name.
    if (group_) {
      const std::string& name = pg_desc_.empty() || pg_desc_ == "undefined" ? pg_uid_ : pg_desc_;
      communicator_->status->name.description = name;
      communicator_->main = std::make_shared<Sequence>(group_->with_name(name));
      communicator_->status->watchdog->attach(*group_, communicator_->status->name);
      group_.reset();
    }
    return communicator_;
  }

  std::shared_ptr<Communicator> communicator() {
    auto found = find_communicator();
    TORCH_CHECK_WITH(DistBackendError, found,
                     "antiphon: a process group that was made with `enable_reconfigure` has no "
                     "members until it has been reconfigured");
    return found;
  }

  /// A group with its own order of collectives, on a new key. Ranks must ask in the same order.
  [[nodiscard]] Group new_key(Communicator& own) const {
    return own.main->key_for_program(++own.key_count).with_timeout(options_->timeout);
  }

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so
  const std::string getBackendName() const override { return "antiphon"; }
  c10::intrusive_ptr<Options> getBackendOptions() { return options_; }
  bool isInitialized() { return find_communicator() != nullptr; }
  void setTimeout(std::chrono::milliseconds timeout) { options_->timeout = timeout; }
  void addEphemeralTimeout(const std::chrono::milliseconds& extra) { extensions_.add(extra); }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override {
    const auto own = find_communicator();
    return own ? own->main->collective_count.load() : 0;
  }

  c10d::ErrorType getError() override {
    const auto own = find_communicator();
    if (!own) {
      return c10d::ErrorType::SUCCESS;
    }
    own->scheduler.report_outcomes();
    return own->status->error;
  }

  void waitForPendingWorks() override {
    const auto own = find_communicator();
    while (const StatePointer pending = own ? own->scheduler.earlier_work() : nullptr) {
      wait_interruptibly(*pending, TimePoint::max());
    }
    if (own) {
      own->status->watchdog->wait_for_ordered_operations();
    }
  }

  // Hooks.

  void enableCollectivesTiming() override { hooks_->is_timing = true; }
  bool collectivesTimingEnabled() const { return hooks_->is_timing; }

  void registerOnCompletionHook(
      std::function<void(std::shared_ptr<c10d::WorkInfo>)>&& hook) override {
    TORCH_CHECK(hooks_->is_timing, "antiphon: call _enable_collectives_timing() first");
    hooks_->on_timed_success.add(0, [hook = std::move(hook)](const c10d::WorkInfo& info) {
      hook(std::make_shared<c10d::WorkInfo>(info));
    });
  }

  /// If this is true, torch writes its flight record to a file at the first error, which delays the
  /// error by seconds. So the program must ask for that.
  bool supportsAbortHooks() const { return c10d::getCvarBool({"TORCH_FR_DUMP_ON_TIMEOUT"}, false); }
  void registerAbortHook(std::int64_t id, std::function<void()> hook) {
    hooks_->on_first_error.add(id, std::move(hook));
  }
  void unregisterAbortHook(std::int64_t id) { hooks_->on_first_error.remove(id); }

#if ANTIPHON_TORCH_VERSION == 215  // Later flight recorders use `Work::getFutureResult`.
  bool supportsCompletionHooks() const override { return true; }
  void registerCompletionHook(std::int64_t id, c10d::CompletionHook hook) override {
    hooks_->on_success.add(id, [hook = std::move(hook)](std::uint64_t key) { hook({key, {}}); });
  }
  void unregisterCompletionHook(std::int64_t id) override { hooks_->on_success.remove(id); }
#endif

  // Operations start at once, inside the coalescing manager too. `supportsCoalescing` stays false,
  // since `batch_isend_irecv` would otherwise return one work, and not one for each message.

  void startCoalescing() override { coalesced_works()[this].clear(); }

  WorkPointer endCoalescing() override {
    auto entry = coalesced_works().extract(this);
    TORCH_CHECK(entry, "antiphon: this thread has not started coalescing");
    return c10::make_intrusive<CoalescedWork>(rank_, std::move(entry.mapped()));
  }

 protected:
  void set_members(const Group& group, std::vector<int> global_ranks, bool is_fault_tolerant) {
#if ANTIPHON_TORCH_VERSION >= 209
    options_->global_ranks_in_group.assign(global_ranks.begin(), global_ranks.end());
#endif
    auto made = std::make_shared<Communicator>();
    made->status = std::make_shared<GroupStatus>();
    made->status->hooks = hooks_;
    made->status->watchdog = std::make_shared<Watchdog>(is_fault_tolerant);
    made->status->name.global_ranks = std::move(global_ranks);
    const std::scoped_lock lock(mutex_);
    communicator_.swap(made);
    group_ = group;
  }

  WorkPointer completed_work(const char* title) {
    const auto own = communicator();
    return Work::of(describe(*own, OpType::UNKNOWN, title, {}),
                    own->main->group.send(ConstBuffer(), no_rank));
  }

  /// Issues a collective. `convert(arguments)` adds the tensors, and returns a `CollectiveCall`. If
  /// it throws, the collective keeps its place in the order, and fails on every rank.
  template <class Convert>
  WorkPointer collective(OpType type, const char* title, TensorList results, const auto& options,
                         Convert convert) {
    TensorArguments arguments;
    CollectiveCall call;
    try {
      call = convert(arguments);
    } catch (const std::exception&) {
      call.failure = std::current_exception();
    }
    call.options = call_options_for(options.timeout);
    const auto own = communicator();
    return schedule(*own, describe(*own, type, title, std::move(results)), std::move(arguments),
                    std::move(call));
  }

  [[nodiscard]] CallOptions call_options_for(std::chrono::milliseconds timeout) {
    const auto chosen = timeout == c10d::kUnsetTimeout ? options_->timeout : timeout;
    return {.timeout = Timeout(chosen + extensions_.total())};
  }

  /// On the host, a message's time is counted by its wait. On a GPU the wait can return early, so
  /// the message itself has the timeout.
  [[nodiscard]] CallOptions message_options(const Buffer& data) {
    return data.device() == Device() ? CallOptions{.timeout = no_timeout}
                                     : call_options_for(c10d::kUnsetTimeout);
  }

  Work::Description describe(const Communicator& own, OpType type, const char* title,
                             TensorList results) {
    return {rank_, type, title, std::move(results), own.status, options_->timeout};
  }

  c10::intrusive_ptr<Work> make_work(Work::Description description, TensorArguments arguments) {
    auto work = c10::make_intrusive<Work>(std::move(description), std::move(arguments));
    if (const auto works = coalesced_works().find(this); works != coalesced_works().end()) {
      works->second.emplace_back(work);
    }
    return work;
  }

  WorkPointer schedule(Communicator& own, Work::Description description, TensorArguments arguments,
                       CollectiveCall call) {
    const bool is_barrier = description.type == OpType::BARRIER;
    description.timeout =
        std::chrono::ceil<std::chrono::milliseconds>(call.options.timeout->length());
    auto work = make_work(std::move(description), std::move(arguments));
    const OperationPointer& operation = work->operation();
    operation->sequence = CallbackScope::current().sequence(own.main);
    operation->number = ++operation->sequence->collective_count;
    operation->has_copies_or_parts = call.part_count.has_value() || operation->tensors.has_copies();
    own.scheduler.start_collective(operation, std::move(call),
                                   is_barrier && operation->sequence == own.main);
    extensions_.note_issued(operation->state());
    return work;
  }

 private:
  /// For each backend on which this thread is coalescing, the works that it has issued since.
  static std::map<const BackendBase*, std::vector<WorkPointer>>& coalesced_works() {
    thread_local std::map<const BackendBase*, std::vector<WorkPointer>> works;
    return works;
  }

  c10::intrusive_ptr<BackendOptions> options_;
  std::shared_ptr<GroupHooks> hooks_ = std::make_shared<GroupHooks>();
  TimeoutExtensions extensions_;
  std::mutex mutex_;  ///< Guards the two fields below.
  std::shared_ptr<Communicator> communicator_;
  std::optional<Group> group_;  ///< Set until the first use of `communicator_`.
};

// NOLINTEND(modernize-use-override, readability-identifier-naming)

}  // namespace antiphon::torch_backend
