#pragma once

#include <antiphon/detail/state.hpp>
#include <antiphon/reduce_op.hpp>

#include "runtime/bounce.hpp"

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

namespace antiphon {

class Job;

/// The way off the loop, and back. For any thread.
class Offstage {
 public:
  virtual ~Offstage() = default;
  /// Has `task` run soon, on a thread that does not hold the loop.
  virtual void run_users_code(std::function<void()> task) = 0;
  /// Wakes `job`, if it and the runtime are still there.
  virtual void resume(std::weak_ptr<Job> job) = 0;
};

/// Runs the steps of one operation's custom reduction, one at a time, away from the loop. The
/// function sees copies, so it holds up no link however long it takes, and its data is aligned.
class Errand {
 public:
  Errand(Offstage& offstage, std::shared_ptr<const detail::CustomReduction> reduction) noexcept
      : offstage_(offstage), reduction_(std::move(reduction)) {}

  void load(Bytes left, Bytes right);
  /// Combines what was loaded, and then wakes `job`. `self` keeps the operation alive until then.
  static void start(const std::shared_ptr<Errand>& self, std::weak_ptr<Job> job);
  /// The combination, once it is there. Throws what the function threw.
  [[nodiscard]] std::optional<Bytes> result();

  /// The operation has its answer. If the function is running, this returns true, and `state` is
  /// settled with `failure` once it has returned.
  [[nodiscard]] bool dismiss(detail::State& state, const std::exception_ptr& failure);

 private:
  enum class Phase : std::uint8_t { idle, queued, running };

  void run();

  Offstage& offstage_;
  Bounce memory_;
  MutableBytes left_;
  MutableBytes right_;

  std::mutex mutex_;
  std::shared_ptr<const detail::CustomReduction> reduction_;  ///< Null once dismissed.
  Phase phase_ = Phase::idle;
  std::exception_ptr thrown_;
  detail::State* held_back_ = nullptr;
  std::exception_ptr answer_;
};

}  // namespace antiphon
