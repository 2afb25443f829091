#pragma once

#include <antiphon/allocation.hpp>
#include <antiphon/diagnostics.hpp>
#include <antiphon/export.hpp>
#include <antiphon/group.hpp>
#include <antiphon/listener.hpp>
#include <antiphon/options.hpp>

#include <cstddef>
#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// One rank's actors, links and threads. Several may share a process.
///
/// A forked child closes its copies of the rank's sockets at once, so it cannot hide the rank's
/// death. In the child, the inherited runtime's operations and futures fail with
/// `ErrorCode::unsupported`, and shutting it down does nothing. The child can launch a runtime of
/// its own. `fork` copies all `allocate`d memory at once.
class ANTIPHON_API Runtime {
 public:
  /// Joins the job that `options` describe. By default that is the job which started this process:
  /// under torchrun, mpirun or Slurm, or with RANK and WORLD_SIZE. A process without a launcher
  /// starts a job of one rank. Every rank calls `launch`, in any order, and each call blocks until
  /// all ranks have called. Throws `Error`.
  ///
  /// A rank that dies before all have arrived can be started again, unless the ranks meet at a
  /// `Store`. A rank that arrives after the job is complete times out. Duplicate ranks, or
  /// different world sizes or releases, fail every rank with `ErrorCode::mismatch`. A process with
  /// a different secret, user or job name fails alone, and the job keeps waiting for the right one.
  [[nodiscard]] static Runtime launch(const RuntimeOptions& options = {});

  /// Starts a runtime whose world has one rank, and ignores any launcher and the options for the
  /// rendezvous. The runtime can then call `join_job`, or start a new job by `listen` and
  /// `Group::regroup`. Throws `Error`.
  [[nodiscard]] static Runtime standalone(const RuntimeOptions& options = {});

  /// For the library; programs call `launch`.
  explicit Runtime(std::shared_ptr<detail::RuntimeState> runtime_state) noexcept;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  Runtime(Runtime&&) noexcept = default;
  Runtime& operator=(Runtime&& other) noexcept;
  /// Shuts down.
  ~Runtime();

  /// The group of all ranks that were launched together. It never changes.
  [[nodiscard]] Group world() const;

  /// @name Elastic jobs and services
  /// Members and newcomers need the same `RuntimeOptions::secret` and `job_name`.

  /// Opens a port for newcomers and for a service's clients, at an address such as "0.0.0.0:7000",
  /// "[::1]:7000" or ":7000". With port 0, the system chooses the port. Any rank may listen. A job
  /// without a secret admits no newcomer. Throws `Error`.
  [[nodiscard]] Listener listen(std::string_view address) const;

  /// Asks to join a running job, and gives the group into which the job's next `Group::regroup`
  /// admits this process. `addresses` are those of any members' listeners, as "host:port". They are
  /// tried in turn until the timeout. If the contacted member dies, the next address is tried.
  ///
  /// It fails at once if the job has another secret, name, release or settings. A runtime can join
  /// only once, and only if its world has one rank and it has admitted nobody. To join again, make
  /// a new `standalone` runtime.
  ///
  /// The job only logs a warning for a refused newcomer. A newcomer that cannot connect to every
  /// member fails at the next `regroup`.
  Future<Group> join_job(const std::vector<std::string>& addresses,
                         const CallOptions& options = {}) const;
  /// The same, with the addresses that `Listener::publish` has put in `store`, newest first. The
  /// store is read on a thread of the library. If it throws, the call fails. `shutdown` waits for a
  /// read that is in progress.
  Future<Group> join_job(const std::shared_ptr<Store>& store,
                         const CallOptions& options = {}) const;
  /// The overload for `{"node1:7000", "node2:7000"}`.
  Future<Group> join_job(std::initializer_list<std::string> addresses,
                         const CallOptions& options = {}) const {
    return join_job(std::vector(addresses), options);
  }

  /// A channel to the server that listens at `address`, as "host:port". It returns at once, and
  /// connects in the background. Needs antiphon/rpc.hpp. Throws `Error` for a bad argument.
  [[nodiscard]] rpc::Channel connect(std::string_view address,
                                     const rpc::ChannelOptions& options) const;
  [[nodiscard]] rpc::Channel connect(std::string_view address) const;

  /// @name Resources

  [[nodiscard]] Timer timer() const;

  /// Allocates `count` zeroed elements of shared memory. When an operation uses them or a part of
  /// them, ranks on this host read them without a copy. An allocation takes whole pages and system
  /// calls, so allocate once and reuse it. A forked child gets a private copy. Throws
  /// `ErrorCode::resource_exhausted`.
  ///
  /// A send needs no copy if its buffer is contiguous. A collective needs none if the whole group
  /// is on one host, and all ranks pass contiguous buffers from `allocate`. The in-place forms of a
  /// scan, an all-to-all and a two-rank all-reduce still copy. So does any buffer beyond 511 that
  /// are being read at once.
  ///
  /// The call fails if the block does not fit under the memory limit of the process's cgroup, in
  /// which the page cache counts as free and swap does not.
  template <Element T>
  [[nodiscard]] Allocation<T> allocate(std::size_t count) const {
    return {allocate_bytes(count, sizeof(T)), count};
  }

  /// The transport between this rank and `rank`: "shm", "tcp", "mpi" or "self".
  [[nodiscard]] std::string_view transport_to(int rank) const;
  /// The same for `rank` of `group`, which may have joined after the launch.
  [[nodiscard]] std::string_view transport_to(const Group& group, int rank) const;
  /// Why the transport to `rank` of the world was chosen, in words.
  [[nodiscard]] std::string transport_reason(int rank) const;

  /// @name Diagnostics
  /// These work from any thread, while operations hang, and after shutdown.

  [[nodiscard]] Counters counters() const;
  /// The last 256 operations that ended, and then all pending operations, oldest first.
  [[nodiscard]] std::vector<OperationRecord> flight_record() const;

  /// @name Shutting down
  /// Ranks need not shut down together. The buffers of pending sends must outlive the shutdown.

  /// Fails the pending receives and collectives, and keeps delivering sent messages until the
  /// shutdown timeout. It then fails the remaining operations, lets the continuations run, and
  /// joins every thread. Later operations fail with `ErrorCode::shutdown`. A second call waits for
  /// the first.
  ///
  /// It waits at most 0.5 s beyond the timeout for a continuation that blocks, or for a GPU stream
  /// that is stuck. An operation behind such a stream stays pending. While an exception unwinds the
  /// stack, or the process exits with a status other than 0, it acts as `shutdown_as_failed`.
  void shutdown() noexcept;
  void shutdown(Timeout timeout) noexcept;
  /// Shuts down, and tells the other ranks that this rank has failed. They still get the messages
  /// that it has sent. After those, their operations and streams that need this rank fail with
  /// `ErrorCode::peer_lost`.
  void shutdown_as_failed() noexcept;
  void shutdown_as_failed(Timeout timeout) noexcept;

 private:
  [[nodiscard]] const std::shared_ptr<detail::RuntimeState>& runtime_state() const;
  [[nodiscard]] std::shared_ptr<void> allocate_bytes(std::size_t count, std::size_t size) const;

  std::shared_ptr<detail::RuntimeState> runtime_;
  int exceptions_at_launch_ = std::uncaught_exceptions();
};

/// Runs `body` as each of `size` ranks, on threads of this process, and returns when all have
/// finished and shut down. If a rank throws, it shuts all ranks down and rethrows that exception.
ANTIPHON_API void run_local(int size, const std::function<void(Group)>& body,
                            const RuntimeOptions& options = {});
/// The same for a body that needs its rank's runtime, to allocate or to shut down early.
ANTIPHON_API void run_local(int size, const std::function<void(Group, Runtime&)>& body,
                            const RuntimeOptions& options = {});

}  // namespace antiphon
