#include <antiphon/promise.hpp>
#include <antiphon/scope.hpp>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

namespace antiphon {

using StatePointer = std::shared_ptr<detail::State>;

class Scope::Members : public std::enable_shared_from_this<Members> {
 public:
  void add(const StatePointer& state, bool report_failure) {
    std::unique_lock lock(mutex_);
    const auto place = pending_.insert(pending_.end(), state);
    const bool cancelled = cancelled_;
    lock.unlock();
    if (!state->subscribe(std::make_shared<Watch>(shared_from_this(), place, report_failure))) {
      remove(place, report_failure);
    } else if (cancelled) {
      state->cancel();
    }
  }

  Future<void> join() {
    std::unique_lock lock(mutex_);
    auto future = joiners_.emplace_back().get_future();
    release_joiners(std::move(lock));
    return future;
  }

  void cancel() {
    std::unique_lock lock(mutex_);
    cancelled_ = true;
    const std::list<StatePointer> pending = pending_;
    lock.unlock();
    for (const auto& state : pending) {
      state->cancel();
    }
  }

  /// Waits for what is pending, and for whatever its continuations add.
  void drain() {
    std::unique_lock lock(mutex_);
    while (!pending_.empty()) {
      const StatePointer state = pending_.front();
      lock.unlock();
      try {
        state->wait();
      } catch (const Error&) {
        // Refused as a possible deadlock. Leaving would free buffers that are in use.
        while (!state->poll()) {
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      }
      lock.lock();
      removed_.wait(lock, [&] { return pending_.empty() || pending_.front() != state; });
    }
  }

  std::size_t size() {
    const std::scoped_lock lock(mutex_);
    return static_cast<std::size_t>(
        std::ranges::count_if(pending_, [](const auto& state) { return !state->ready(); }));
  }

 private:
  using Place = std::list<StatePointer>::iterator;

  class Watch final : public detail::Listener {
   public:
    Watch(std::shared_ptr<Members> members, Place place, bool report_failure)
        : members_(std::move(members)), place_(place), report_failure_(report_failure) {}

   private:
    void notify() noexcept override { members_->remove(place_, report_failure_); }

    std::shared_ptr<Members> members_;
    Place place_;
    bool report_failure_;
  };

  void remove(Place place, bool report_failure) {
    std::unique_lock lock(mutex_);
    const StatePointer state = std::move(*place);
    pending_.erase(place);
    if (report_failure && !failure_) {
      failure_ = state->exception();
    }
    removed_.notify_all();
    release_joiners(std::move(lock));
  }

  void release_joiners(std::unique_lock<std::mutex> lock) {
    if (!pending_.empty()) {
      return;
    }
    auto joiners = std::exchange(joiners_, {});
    const std::exception_ptr failure = failure_;
    lock.unlock();
    for (auto& joiner : joiners) {
      failure ? joiner.set_exception(failure) : joiner.set_value();
    }
  }

  std::mutex mutex_;
  std::condition_variable removed_;
  std::list<StatePointer> pending_;
  std::vector<Promise<void>> joiners_;
  std::exception_ptr failure_;
  bool cancelled_ = false;
};

Scope::Scope() : members_(std::make_shared<Members>()) {}

Scope::~Scope() {
  members_->cancel();
  members_->drain();
}

void Scope::add(const StatePointer& state, bool report_failure) {
  members_->add(state, report_failure);
}

Future<void> Scope::join() { return members_->join(); }
void Scope::cancel() { members_->cancel(); }
std::size_t Scope::pending() const { return members_->size(); }

}  // namespace antiphon
