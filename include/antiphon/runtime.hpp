#pragma once

#include <antiphon/allocation.hpp>
#include <antiphon/diagnostics.hpp>
#include <antiphon/export.hpp>
#include <antiphon/group.hpp>
#include <antiphon/options.hpp>

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// One rank's actors, links and threads. Several may share a process.
class ANTIPHON_API Runtime {
 public:
  /// Joins the job that `options` describe, or else the one that started this process: under
  /// torchrun, mpirun or Slurm, or with RANK and WORLD_SIZE. Alone, it starts a job of one. Every
  /// rank calls it, in any order, and it blocks until all have. Throws `Error`.
  [[nodiscard]] static Runtime launch(const RuntimeOptions& options = {});

  /// For the library; programs call `launch`.
  explicit Runtime(std::shared_ptr<detail::RuntimeState> engine) noexcept;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  Runtime(Runtime&&) noexcept = default;
  Runtime& operator=(Runtime&& other) noexcept;
  /// Shuts down.
  ~Runtime();

  /// All ranks of the job.
  [[nodiscard]] Group world() const;

  /// `count` zeroed elements that ranks on this host read without a copy, whenever an operation
  /// is given them or a part of them. It takes whole pages and system calls: allocate once, and
  /// reuse. `fork` copies it for the child. Throws `ErrorCode::resource_exhausted`.
  template <Element T>
  [[nodiscard]] Allocation<T> allocate(std::size_t count) const {
    return {allocate_bytes(count, sizeof(T)), count};
  }

  /// The name of what joins this rank to `rank`: "shm", "tcp", "mpi" or "self".
  [[nodiscard]] std::string_view transport_to(int rank) const;
  /// Why that was chosen, in words.
  [[nodiscard]] std::string transport_reason(int rank) const;

  // These two work from any thread, while operations hang, and after shutdown.

  [[nodiscard]] Counters counters() const;
  /// The last 256 operations to end, and then all that are pending, oldest first.
  [[nodiscard]] std::vector<OperationRecord> flight_record() const;

  /// Fails the pending receives and collectives, goes on delivering what was sent until the
  /// shutdown timeout, fails what is left, lets the continuations run, and joins every thread.
  /// Later operations fail with `ErrorCode::shutdown`. A second call waits for the first. It
  /// waits at most 0.5 s beyond the timeout for a continuation that blocks, or for a GPU's stream
  /// that is stuck; an operation behind such a stream stays pending. While an exception unwinds the
  /// stack, or the process exits with a status other than 0, it acts as `shutdown_as_failed`.
  void shutdown() noexcept;
  void shutdown(Timeout timeout) noexcept;
  /// Shuts down, and tells the other ranks that this rank has failed. They still get the messages
  /// that it has sent. After those, their operations and streams that need this rank fail with
  /// `ErrorCode::peer_lost`.
  void shutdown_as_failed() noexcept;
  void shutdown_as_failed(Timeout timeout) noexcept;

 private:
  [[nodiscard]] const std::shared_ptr<detail::RuntimeState>& engine() const;
  [[nodiscard]] std::shared_ptr<void> allocate_bytes(std::size_t count, std::size_t size) const;

  std::shared_ptr<detail::RuntimeState> runtime_;
  int exceptions_at_launch_ = std::uncaught_exceptions();
};

/// Runs `body` as each of `size` ranks, on threads of this process, and returns when all have
/// finished and shut down. If one throws, shuts all down at once and rethrows that exception.
ANTIPHON_API void run_local(int size, const std::function<void(Group)>& body,
                            const RuntimeOptions& options = {});
/// The same for a body that needs its rank's runtime, to allocate or to shut down early.
ANTIPHON_API void run_local(int size, const std::function<void(Group, Runtime&)>& body,
                            const RuntimeOptions& options = {});

}  // namespace antiphon
