#include "transport/nccl/launcher.hpp"

#include "runtime/system/insist.hpp"
#include "runtime/system/thread.hpp"

#include <algorithm>

namespace antiphon::nccl {

Launcher::Launcher(std::shared_ptr<CompletionPool> pool)
    : pool_(std::move(pool)), thread_(start_thread("antiphon-nccl", [this] { run(); })) {}

Launcher::~Launcher() {
  {
    const std::scoped_lock lock(mutex_);
    is_called_ = is_ending_ = true;
  }
  called_.notify_one();
  thread_.join();
}

void Launcher::submit(std::shared_ptr<Communicator> communicator, LaunchTask& flight) {
  {
    const std::scoped_lock lock(mutex_);
    inbox_.emplace_back() = {std::move(communicator), std::move(flight)};
    is_called_ = true;
  }
  called_.notify_one();
}

void Launcher::abort(Communicator& communicator) noexcept {
  communicator.condemn();
  {
    const std::scoped_lock lock(mutex_);
    is_called_ = true;
  }
  called_.notify_one();
}

void Launcher::run() noexcept {
  for (bool has_moved = true; await_work(has_moved);) {
    has_moved = launch_next();
    for (const auto& communicator : open_) {
      has_moved = communicator->watch() || has_moved;
    }
    close_the_condemned();
  }
  std::ranges::for_each(open_, &Communicator::condemn);
  close_the_condemned();
  waiting_.clear();
}

bool Launcher::await_work(bool has_moved) {
  if (has_moved) {
    backoff_.restart();
  }
  const Duration nap = backoff_.nap();
  if (nap == Duration() && !is_called_) {
    if (!has_moved) {
      std::this_thread::yield();
    }
    return true;
  }
  std::unique_lock lock(mutex_);
  const auto is_called = [this] { return is_called_.load(); };
  if (waiting_.empty() && std::ranges::none_of(open_, &Communicator::has_flights)) {
    called_.wait(lock, is_called);
  } else {
    called_.wait_for(lock, nap, is_called);
  }
  if (is_called_.exchange(false)) {
    waiting_.splice(waiting_.end(), inbox_);
    backoff_.restart();
  }
  return !is_ending_;
}

bool Launcher::launch_next() {
  if (waiting_.empty()) {
    return false;
  }
  auto& [communicator, flight] = waiting_.front();
  if (!communicator->is_condemned() && std::ranges::find(open_, communicator) == open_.end()) {
    insist([this] { open_.push_back(waiting_.front().communicator); });
  }
  const bool is_over = communicator->launch(flight, last_ends_.front());
  if (is_over) {
    std::swap(last_ends_.front(), last_ends_.back());
    waiting_.pop_front();
  }
  return is_over;
}

// An abort can go on waiting for other GPUs of the process. The operations need not.
void Launcher::close(const std::shared_ptr<Communicator>& communicator) noexcept {
  const bool is_launching = communicator->is_launching();
  pool_->submit([communicator, is_launching] {
    communicator->abort();
    if (is_launching) {
      communicator->unload();
    }
  });
  if (!is_launching) {
    pool_->submit([communicator] { communicator->unload(); });
  }
}

void Launcher::close_the_condemned() noexcept {
  // Their operations must not wait for the launches of other communicators.
  waiting_.remove_if([](const Waiting& each) { return each.communicator->is_condemned(); });
  std::erase_if(open_, [this](const std::shared_ptr<Communicator>& communicator) {
    const bool is_condemned = communicator->is_condemned();
    if (is_condemned) {
      close(communicator);
    }
    return is_condemned;
  });
}

}  // namespace antiphon::nccl
