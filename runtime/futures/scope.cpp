#include <antiphon/promise.hpp>
#include <antiphon/scope.hpp>

#include <cstdint>
#include <map>
#include <mutex>

namespace antiphon {

using StatePointer = std::shared_ptr<detail::State>;

/// The futures that a scope tracks. Only `add` and `join` allocate.
class Scope::Members : public std::enable_shared_from_this<Members> {
 public:
  void add(const StatePointer& state, bool is_spawned) {
    std::unique_lock lock(mutex_);
    const std::uint64_t id = next_id_++;
    Entry& entry = entries_.try_emplace(entries_.end(), id, *this, id, state, is_spawned)->second;
    const bool was_cancelled = is_cancelled_;
    lock.unlock();
    if (!state->subscribe({shared_from_this(), &entry})) {
      remove(id);
    } else if (was_cancelled) {
      detail::State::cancel(state);
    }
  }

  /// Calls `visit(state)`, without the lock, for each pending future that was added before this
  /// call. Returns how many those were.
  template <class Visit>
  std::size_t for_each_pending(Visit visit) {
    std::size_t count = 0;
    std::unique_lock lock(mutex_);
    const std::uint64_t end_id = next_id_;
    for (auto next = entries_.begin(); next != entries_.end() && next->first < end_id;) {
      const std::uint64_t id = next->first;
      if (next->second.state->ready()) {
        record_failure(next->second);  // The entry may not have been notified yet.
      } else {
        StatePointer state = next->second.state;
        lock.unlock();
        visit(state);
        state.reset();
        lock.lock();
        ++count;
      }
      next = entries_.upper_bound(id);
    }
    return count;
  }

  // The result depends directly on the pending futures, so that its waiter drives their loop.
  Future<void> join() {
    detail::Continuation::Inputs pending;
    if (for_each_pending([&](const StatePointer& state) { pending.push_back(state); }) > 0) {
      return detail::after(pending, detail::Continuation::Trigger::all, {},
                           [self = shared_from_this()] { return self->join(); });
    }
    Promise<void> result;
    const std::scoped_lock lock(mutex_);
    first_failed_ ? result.set_exception(first_failed_->exception()) : result.set_value();
    return result.get_future();
  }

  void cancel() {
    {
      const std::scoped_lock lock(mutex_);
      is_cancelled_ = true;
    }
    for_each_pending([](const StatePointer& state) { detail::State::cancel(state); });
  }

  bool is_cancelled() {
    const std::scoped_lock lock(mutex_);
    return is_cancelled_;
  }

 private:
  struct Entry final : detail::Listener {
    Entry(Members& owner, std::uint64_t key, StatePointer tracked, bool spawned) noexcept
        : members(owner), id(key), state(std::move(tracked)), is_spawned(spawned) {}
    void notify() noexcept override { members.remove(id); }

    Members& members;
    std::uint64_t id;
    StatePointer state;
    bool is_spawned;
  };

  void remove(std::uint64_t id) noexcept {
    std::unique_lock lock(mutex_);
    const auto removed = entries_.extract(id);  // Its value is destroyed outside the lock.
    record_failure(removed.mapped());
    const bool must_cancel = first_failed_ && !std::exchange(is_cancelled_, true);
    lock.unlock();
    // Otherwise a future that never completes, such as a server's loop, would hide the failure.
    if (must_cancel) {
      cancel();
    }
  }

  void record_failure(const Entry& entry) noexcept {
    if (!entry.is_spawned || !entry.state->failed() || entry.state == first_failed_) {
      return;
    }
    if (first_failed_) {
      entry.state->mark_observed();  // Only the first failure is reported.
    } else {
      first_failed_ = entry.state;
    }
  }

  std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;
  std::uint64_t next_id_ = 0;
  StatePointer first_failed_;  ///< The first spawned future that failed.
  bool is_cancelled_ = false;
};

namespace {

/// Waits even where a wait without a deadline is refused, since returning would let the caller free
/// buffers that are in use. Throws only in a forked child.
void wait_even_if_refused(const StatePointer& state) {
  try {
    state->wait();
  } catch (...) {
    if (Error::from(std::current_exception()).code() == ErrorCode::unsupported) {
      throw;
    }
    while (!state->wait_until(TimePoint::clock::now() + std::chrono::seconds(1))) {
    }
  }
}

}  // namespace

Scope::Scope() : members_(std::make_shared<Members>()) {}

Scope::~Scope() {
  members_->cancel();
  try {
    // The futures' continuations may add more futures.
    while (members_->for_each_pending(wait_even_if_refused) > 0) {
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // In a forked child the futures never complete, but nothing uses their buffers.
  }
}

void Scope::add(const StatePointer& state, bool is_spawned) {
  try {
    members_->add(state, is_spawned);
  } catch (...) {
    // Out of memory. The caller unwinds, and may free the buffers.
    detail::State::cancel_and_wait(state);
    throw;
  }
}

Future<void> Scope::join() { return members_->join(); }
void Scope::cancel() { members_->cancel(); }
bool Scope::cancelled() const { return members_->is_cancelled(); }
std::size_t Scope::pending_count() const {
  return members_->for_each_pending([](const StatePointer& /*state*/) {});
}

}  // namespace antiphon
