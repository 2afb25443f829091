#include <antiphon/runtime.hpp>

#include "actors/front/join.hpp"
#include "transport/rendezvous/thread_rendezvous.hpp"

#include <fmt/core.h>

#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace antiphon {
namespace {

class FirstFailure {
 public:
  void record(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    if (!first_) {
      first_ = std::move(failure);
    }
  }

  void rethrow() const {
    if (first_) {
      std::rethrow_exception(first_);
    }
  }

 private:
  std::mutex mutex_;
  std::exception_ptr first_;
};

}  // namespace

void run_local(int size, const std::function<void(Group, Runtime&)>& body,
               const RuntimeOptions& options) {
  if (size < 1) {
    throw Error(ErrorCode::invalid_argument, "run_local",
                fmt::format("`size` is {}, not at least 1", size));
  }
  ThreadRendezvous::Table table(size);
  FirstFailure failure;
  const auto run_rank = [&](int rank) {
    // Outside the try, so that a failure is on record before shutdown fails the other ranks.
    std::optional<Runtime> runtime;
    try {
      ThreadRendezvous rendezvous(table, rank);
      runtime.emplace(join(rendezvous, options));
      body(runtime->world(), *runtime);
    } catch (...) {
      failure.record(std::current_exception());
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
      failure.record(std::make_exception_ptr(
          Error(ErrorCode::resource_exhausted, "run_local",
                fmt::format("could not start {} threads: {}", size, error.what()))));
      table.abandon();
    }
  }
  failure.rethrow();
}

void run_local(int size, const std::function<void(Group)>& body, const RuntimeOptions& options) {
  run_local(size, [&body](const Group& world, Runtime& /*runtime*/) { body(world); }, options);
}

}  // namespace antiphon
