#pragma once

#include <mpi.h>

#include <functional>
#include <memory>
#include <mutex>

/// The process's one MPI, as all runtimes share it.
namespace antiphon::mpi {

/// Held around every MPI call but those that start, query and end MPI itself. A program that
/// initialised MPI may have a thread level that allows one call at a time in the whole process.
std::mutex& call_mutex() noexcept;

/// Throws an `Error` unless `result` is MPI_SUCCESS.
void check(int result, const char* call);

/// Whether somebody has initialised MPI. Throws if it has been finalised as well.
bool is_running();

/// Initialises MPI unless that has been done, and then finalises it when the process exits: it
/// cannot be started twice, and another runtime may follow this one.
void ensure_running();

/// Whether MPI_COMM_WORLD has only this process. MPI must be running.
bool is_alone();

/// Takes back that promise to finalise. MPI_Finalize would wait for a rank that has been lost.
void forgo_finalize() noexcept;

/// Throws unless library threads may call MPI, whatever the host program is doing.
void require_thread_support();

/// Calls `action` when MPI_Finalize begins, while MPI still works, unless `owner` is gone by then.
void before_finalize(std::weak_ptr<const void> owner, std::function<void()> action);

/// Keeps memory that a request still refers to, and that MPI cannot be made to let go of.
void keep_forever(std::shared_ptr<const void> memory);

/// A duplicate of a communicator, on which errors are returned.
class Communicator {
 public:
  explicit Communicator(MPI_Comm handle) noexcept : handle_(handle) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] MPI_Comm get() const noexcept { return handle_; }
  /// Leaves it unfreed. Messages may still be on their way, and would reach its successor.
  void abandon() noexcept { handle_ = MPI_COMM_NULL; }

 private:
  MPI_Comm handle_;
};

}  // namespace antiphon::mpi
