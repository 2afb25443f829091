#include <antiphon/promise.hpp>
#include <antiphon/scope.hpp>

#include "runtime/system/insist.hpp"

#include <algorithm>
#include <list>
#include <mutex>

namespace antiphon {

using States = detail::Continuation::Inputs;

class Scope::Members : public std::enable_shared_from_this<Members> {
 public:
  void add(const std::shared_ptr<detail::State>& state, bool reports_failure) {
    std::unique_lock lock(mutex_);
    const auto place = members_.insert(members_.end(), {state, reports_failure});
    const bool cancelled = cancelled_;
    lock.unlock();
    if (!state->subscribe(std::make_shared<Watch>(shared_from_this(), place))) {
      remove(place);
    } else if (cancelled) {
      state->cancel();
    }
  }

  States pending() {
    const std::scoped_lock lock(mutex_);
    States states;
    for (const Member& member : members_) {
      if (member.state->ready()) {
        note_outcome(member);  // Its watch may not have heard yet.
      } else {
        insist([&] { states.push_back(member.state); });
      }
    }
    return states;
  }

  // A chain on the members themselves, so that a thread that waits for it drives the loop for them.
  Future<void> join() {
    const States states = pending();
    if (!states.empty()) {
      return detail::after(states, detail::Continuation::Trigger::all, {},
                           [self = shared_from_this()] { return self->join(); });
    }
    Promise<void> outcome;
    const std::scoped_lock lock(mutex_);
    failed_ ? outcome.set_exception(failed_->exception()) : outcome.set_value();
    return outcome.get_future();
  }

  void cancel() {
    {
      const std::scoped_lock lock(mutex_);
      cancelled_ = true;
    }
    std::ranges::for_each(pending(), &detail::State::cancel);
  }

  bool cancelled() {
    const std::scoped_lock lock(mutex_);
    return cancelled_;
  }

 private:
  struct Member {
    std::shared_ptr<detail::State> state;
    bool reports_failure;
  };
  using Place = std::list<Member>::iterator;

  class Watch final : public detail::Listener {
   public:
    Watch(std::shared_ptr<Members> members, Place place)
        : members_(std::move(members)), place_(place) {}

   private:
    void notify() noexcept override { members_->remove(place_); }

    std::shared_ptr<Members> members_;
    Place place_;
  };

  void remove(Place place) noexcept {
    std::list<Member> removed;  // Its value is destroyed once the lock has been released.
    std::unique_lock lock(mutex_);
    note_outcome(*place);
    removed.splice(removed.end(), members_, place);
    // Otherwise a member that never ends, such as a server's loop, would hide the failure.
    if (failed_ && !std::exchange(cancelled_, true)) {
      lock.unlock();
      cancel();
    }
  }

  void note_outcome(const Member& member) noexcept {
    if (!member.reports_failure || !member.state->failed() || member.state == failed_) {
      return;
    }
    if (failed_) {
      member.state->mark_observed();  // Only the first failure is reported.
    } else {
      failed_ = member.state;
    }
  }

  std::mutex mutex_;
  std::list<Member> members_;
  std::shared_ptr<detail::State> failed_;  ///< The first spawned future to fail.
  bool cancelled_ = false;
};

namespace {

/// Waits even where an unlimited wait is refused: to leave would be to free buffers that are in
/// use. Returns false if the state will never be ready.
bool wait_regardless(detail::State& state) {
  try {
    state.wait();
  } catch (...) {
    if (Error::from(std::current_exception()).code() == ErrorCode::unsupported) {
      return false;  // In a forked child, where nothing uses the buffers.
    }
    while (!state.wait_until(TimePoint::clock::now() + std::chrono::seconds(1))) {
    }
  }
  return true;
}

}  // namespace

Scope::Scope() : members_(std::make_shared<Members>()) {}

Scope::~Scope() {
  members_->cancel();
  // Their continuations may add more.
  for (States states = members_->pending(); !states.empty(); states = members_->pending()) {
    for (const auto& state : states) {
      if (!wait_regardless(*state)) {
        return;
      }
    }
  }
}

void Scope::add(const std::shared_ptr<detail::State>& state, bool report_failure) {
  members_->add(state, report_failure);
}

Future<void> Scope::join() { return members_->join(); }
void Scope::cancel() { members_->cancel(); }
bool Scope::cancelled() const { return members_->cancelled(); }
std::size_t Scope::pending_count() const { return members_->pending().size(); }

}  // namespace antiphon
