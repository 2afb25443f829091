#include <antiphon/runtime.hpp>

#include "actors/api/launch/join.hpp"
#include "actors/api/runtime_state.hpp"
#include "transport/bootstrap/thread_rendezvous.hpp"

#include <fmt/core.h>

#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace antiphon {
namespace {

/// Ends the job when a rank throws, as mpirun does: the others might wait for it for ever.
class Supervisor {
 public:
  std::shared_ptr<detail::RuntimeState> enrol(std::shared_ptr<detail::RuntimeState> engine) {
    const std::scoped_lock lock(mutex_);
    engines_.push_back(engine);
    if (first_failure_) {
      engine->shutdown(std::chrono::seconds(0), ShutdownReason::program_failed);
    }
    return engine;
  }

  void fail(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    if (!first_failure_) {
      first_failure_ = std::move(failure);
      for (const auto& engine : engines_) {
        engine->shutdown(std::chrono::seconds(0), ShutdownReason::program_failed);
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
  std::vector<std::shared_ptr<detail::RuntimeState>> engines_;
  std::exception_ptr first_failure_;
};

}  // namespace

void run_local(int size, const std::function<void(Group, Runtime&)>& body,
               const RuntimeOptions& options) {
  if (size < 1) {
    throw Error(ErrorCode::invalid_argument, "run_local",
                fmt::format("`size` is {}, not at least 1", size));
  }
  ThreadRendezvous::Table table(size);
  Supervisor supervisor;
  const auto run_rank = [&](int rank) {
    // Outside the try, so that a failure is on record before shutdown fails the other ranks.
    std::optional<Runtime> runtime;
    try {
      ThreadRendezvous rendezvous(table, rank);
      runtime.emplace(supervisor.enrol(join(rendezvous, options)));
      body(runtime->world(), *runtime);
    } catch (...) {
      supervisor.fail(std::current_exception());
      table.abandon();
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
      table.abandon();
    }
  }
  supervisor.rethrow();
}

void run_local(int size, const std::function<void(Group)>& body, const RuntimeOptions& options) {
  run_local(size, [&body](const Group& world, Runtime& /*runtime*/) { body(world); }, options);
}

}  // namespace antiphon
