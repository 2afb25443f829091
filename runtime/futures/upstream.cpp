// The walks from a future up its chain: to lend a thread, to find a deadlock, and to cancel.

#include <antiphon/detail/continuation.hpp>

#include "runtime/futures/running.hpp"
#include "runtime/futures/waiter.hpp"
#include "runtime/system/insist.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_set>
#include <utility>

namespace antiphon::detail {
namespace {

constexpr const char* waits_for_itself =
    "a continuation is waiting for a future that cannot complete until it returns";
constexpr const char* blocks_its_executor =
    "a continuation that runs on an executor may block on operations, but not on a Promise or on "
    "a continuation with an executor, which might need this very thread; return the future instead";

/// A wait inside a continuation runs further ones on the same stack, but only so deep.
constexpr int max_nesting = 64;

/// Guards each link's `blocked_on_`, so that of the waits in a cycle the last sees all the others.
std::mutex blocking_mutex;

/// A state that a link is blocked on. That wait cannot end while `blocking_mutex` is held.
std::shared_ptr<State> borrowed(State* state) noexcept { return {std::shared_ptr<void>(), state}; }

/// Calls `visit(state, upstream)` for `target`, and then for each state that a call adds to
/// `upstream`, unless it is ready.
template <class Visit>
void walk_upstream(State& target, Visit visit) {
  Continuation::Inputs upstream;
  if (!target.ready()) {
    visit(target, upstream);
  }
  while (!upstream.empty()) {
    const auto next = std::move(upstream.back());
    upstream.pop_back();
    if (!next->ready()) {
      visit(*next, upstream);
    }
  }
}

}  // namespace

void Continuation::enlist(State& target, const std::shared_ptr<Waiter>& waiter) {
  std::unique_lock lock(blocking_mutex, std::defer_lock);
  if (waiter->blocks_executor()) {
    lock.lock();  // The walk goes on through blocked continuations.
  }
  try {
    walk_upstream(target, [&](State& state, Inputs& upstream) {
      if (Continuation* link = state.producer()) {
        link->enlist_one(waiter, upstream);
      } else if (state.host()) {
        waiter->follow(state.host());
      } else if (waiter->blocks_executor()) {
        waiter->refuse(blocks_its_executor);
      }
    });
  } catch (const std::bad_alloc&) {
    make_memory_available();  // The links that it did not reach run on a completion thread.
  }
}

void Continuation::enlist_one(const std::shared_ptr<Waiter>& waiter, Inputs& upstream) {
  std::unique_lock lock(mutex_);
  if (waiter_ == waiter) {
    return;
  }
  const auto earlier = std::exchange(waiter_, waiter);
  // The waiter of a race stays out of its runners: a slow loser would keep it from the winner.
  if (trigger_ != Trigger::any || waiter->blocks_executor()) {
    upstream.insert(upstream.end(), inputs_.begin(), inputs_.end());
  }

  if (waiter->blocks_executor() && blocked_on_ != nullptr) {
    upstream.push_back(borrowed(blocked_on_));
  }
  const bool needs_executor = executor_ && phase_ != Phase::running;
  const bool runnable = phase_ == Phase::runnable;
  lock.unlock();

  if (needs_executor && waiter->blocks_executor()) {
    waiter->refuse(blocks_its_executor);
  } else if (runnable && !needs_executor) {
    waiter->offer(shared_from_this());  // It is queued elsewhere too; the first to come runs it.
  }
}

Continuation::Blocking::Blocking(State& awaited)
    : link_(Running::innermost), blocks_executor_(Running::on_executor) {
  if (link_ != nullptr) {
    const std::scoped_lock lock(blocking_mutex);
    if (depends_on(awaited, *link_)) {
      throw Error(ErrorCode::deadlock, "Future::wait", waits_for_itself);
    }
    link_->blocked_on_ = &awaited;
    const std::scoped_lock link_lock(link_->mutex_);
    blocks_executor_ = blocks_executor_ || (link_->waiter_ && link_->waiter_->blocks_executor());
  }
}

bool Continuation::Blocking::too_deep() noexcept { return Running::depth >= max_nesting; }

Continuation::Blocking::~Blocking() {
  if (link_ != nullptr) {
    const std::scoped_lock lock(blocking_mutex);
    link_->blocked_on_ = nullptr;
  }
}

bool Continuation::depends_on(State& target, const Continuation& link) {
  std::unordered_set<std::shared_ptr<Continuation>> seen;
  walk_upstream(target, [&seen](State& state, Inputs& upstream) {
    Continuation* const producer = state.producer();
    if (producer == nullptr || !seen.insert(producer->shared_from_this()).second) {
      return;
    }
    const std::scoped_lock lock(producer->mutex_);
    if (producer->trigger_ != Trigger::any) {  // A race can end without any given runner.
      upstream.insert(upstream.end(), producer->inputs_.begin(), producer->inputs_.end());
    }
    if (producer->blocked_on_ != nullptr) {
      upstream.push_back(borrowed(producer->blocked_on_));
    }
  });
  return std::ranges::any_of(seen, [&link](const auto& other) { return other.get() == &link; });
}

Continuation::Inputs Continuation::cancel_operations(State& target) {
  // `target` is the caller's to keep alive, and `seen` keeps the rest.
  std::unordered_set<std::shared_ptr<State>> seen{borrowed(&target)};
  walk_upstream(target, [&seen](State& state, Inputs& upstream) {
    if (Continuation* link = state.producer()) {
      const std::scoped_lock lock(link->mutex_);
      std::ranges::copy_if(link->inputs_, std::back_inserter(upstream),
                           [&seen](const auto& input) { return seen.insert(input).second; });
    }
  });
  Inputs operations;
  for (const auto& state : seen) {
    if (state->host() && state->producer() == nullptr && !state->ready()) {
      state->interrupt();
      operations.push_back(state);
    }
  }
  return operations;
}

void Continuation::cancel_chain(State& target, Cancellation kind) {
  walk_upstream(target, [kind](State& state, Inputs& upstream) {
    if (Continuation* link = state.producer()) {
      const std::scoped_lock lock(link->mutex_);
      // Remembered for a future that its function has yet to return, and to walk each link once.
      if (link->cancellation_ < kind) {
        link->cancellation_ = kind;
        insist(
            [&] { upstream.insert(upstream.end(), link->inputs_.begin(), link->inputs_.end()); });
      }
    } else {
      state.interrupt();
    }
  });
}

}  // namespace antiphon::detail
