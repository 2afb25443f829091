#include <antiphon/runtime.hpp>

#include "actors/api/launch/join.hpp"
#include "actors/api/runtime_state.hpp"
#include "transport/bootstrap/thread_rendezvous.hpp"

#include <fmt/format.h>

#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace antiphon {
namespace {

/// Shuts down every rank when one rank throws, as mpirun does. The other ranks might otherwise wait
/// for the failed rank for ever.
class Supervisor {
 public:
  std::shared_ptr<detail::RuntimeState> add(std::shared_ptr<detail::RuntimeState> state) {
    const std::scoped_lock lock(mutex_);
    states_.push_back(state);
    if (first_failure_) {
      state->shutdown(std::chrono::seconds(0), ShutdownReason::program_failed);
    }
    return state;
  }

  void fail(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    if (!first_failure_) {
      first_failure_ = std::move(failure);
      for (const auto& state : states_) {
        state->shutdown(std::chrono::seconds(0), ShutdownReason::program_failed);
      }
    }
  }

  void rethrow() const {
    if (first_failure_) {
      std::rethrow_exception(first_failure_);
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<detail::RuntimeState>> states_;
  std::exception_ptr first_failure_;
};

}  // namespace

void run_local(int size, const std::function<void(Group, Runtime&)>& body,
               const RuntimeOptions& options) {
  if (size < 1) {
    throw Error(ErrorCode::invalid_argument, "run_local",
                fmt::format("`size` is {}; expected at least 1", size));
  }
  ThreadRendezvous::Shared shared(size);
  Supervisor supervisor;
  const auto run_rank = [&](int rank) {
    // Declared outside the try block, so that this rank's exception is recorded before its shutdown
    // makes the other ranks fail.
    std::optional<Runtime> runtime;
    try {
      ThreadRendezvous rendezvous(shared, rank);
      runtime.emplace(supervisor.add(join(rendezvous, options)));
      body(runtime->world(), *runtime);
    } catch (...) {
      supervisor.fail(std::current_exception());
      shared.abandon();
    }
  };
  {
    std::vector<std::jthread> threads;
    try {
      for (int rank = 0; rank < size; ++rank) {
        threads.emplace_back(run_rank, rank);  // NOLINT(performance-inefficient-vector-operation)
      }
    } catch (const std::exception& error) {
      supervisor.fail(std::make_exception_ptr(
          Error(ErrorCode::resource_exhausted, "run_local",
                fmt::format("could not start {} threads: {}", size, error.what()))));
      shared.abandon();
    }
  }
  supervisor.rethrow();
}

void run_local(int size, const std::function<void(Group)>& body, const RuntimeOptions& options) {
  run_local(size, [&body](const Group& world, Runtime& /*runtime*/) { body(world); }, options);
}

}  // namespace antiphon
