#pragma once

#include "transport/mpi/library.hpp"

#include <functional>
#include <memory>
#include <mutex>

/// The process-wide MPI state, which all runtimes share.
namespace antiphon::mpi {

/// Held around every MPI call except those that start, query and end MPI itself. If the program has
/// initialised MPI, its thread level may allow only one call at a time in the whole process.
std::mutex& call_mutex() noexcept;

/// Throws an `Error` unless `result` is MPI_SUCCESS.
void check(int result, const char* call);

/// Whether MPI has been initialised. It does not load MPI. Throws `Error` if MPI has been
/// finalised.
bool is_running();

/// Loads and initialises MPI if nobody has, and in that case finalises MPI when the process exits.
/// Finalising earlier would stop a later runtime from starting, since MPI cannot be initialised
/// twice.
void ensure_running();

/// Whether MPI_COMM_WORLD has only this process. MPI must be running.
bool is_alone();

/// Cancels the MPI_Finalize at exit, which would wait for ever for a lost rank.
void skip_finalize() noexcept;

/// Throws `Error` unless the library's threads may call MPI at the same time as the program.
void require_thread_support();

/// Calls `action` at the start of MPI_Finalize, while MPI still works, unless `owner` has expired.
void before_finalize(std::weak_ptr<const void> owner, std::function<void()> action);

/// Keeps alive, until the process ends, memory that a request that cannot be cancelled still uses.
void keep_forever(std::shared_ptr<const void> memory);

/// Owns a duplicated communicator.
class Communicator {
 public:
  explicit Communicator(MPI_Comm handle) noexcept : handle_(handle) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] MPI_Comm get() const noexcept { return handle_; }
  /// Never frees the communicator. Messages still in transit could reach a new one with the same
  /// id.
  void abandon() noexcept { handle_ = library().comm_null; }

 private:
  MPI_Comm handle_;
};

}  // namespace antiphon::mpi
