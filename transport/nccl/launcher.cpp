#include "transport/nccl/launcher.hpp"

#include "runtime/system/thread.hpp"

#include <algorithm>

namespace antiphon::nccl {

Launcher::Launcher(std::shared_ptr<CompletionPool> pool)
    : pool_(std::move(pool)), thread_(start_thread("antiphon-nccl", [this] { run(); })) {}

Launcher::~Launcher() {
  {
    const std::scoped_lock lock(mutex_);
    has_work_ = is_ending_ = true;
  }
  wakeup_.notify_one();
  thread_.join();
}

void Launcher::submit(std::shared_ptr<Communicator> communicator, LaunchTask& task) {
  std::list<QueuedLaunch> entry(1);
  entry.front().open_node.push_back(communicator);
  entry.front().communicator = std::move(communicator);
  entry.front().task = std::move(task);
  {
    const std::scoped_lock lock(mutex_);
    inbox_.splice(inbox_.end(), entry);
    has_work_ = true;
  }
  wakeup_.notify_one();
}

void Launcher::abort(Communicator& communicator) noexcept {
  communicator.mark_aborted();
  {
    const std::scoped_lock lock(mutex_);
    has_work_ = true;
  }
  wakeup_.notify_one();
}

void Launcher::run() noexcept {
  for (bool made_progress = true; await_work(made_progress);) {
    made_progress = launch_next();
    for (const auto& communicator : open_) {
      made_progress = communicator->poll() || made_progress;
    }
    close_aborted();
  }
  std::ranges::for_each(open_, &Communicator::mark_aborted);
  close_aborted();
  queue_.clear();
}

bool Launcher::await_work(bool made_progress) {
  if (made_progress) {
    backoff_.restart();
  }
  const Duration sleep_time = backoff_.sleep_time();
  if (sleep_time == Duration() && !has_work_) {
    if (!made_progress) {
      std::this_thread::yield();
    }
    return true;
  }
  std::unique_lock lock(mutex_);
  const auto has_work = [this] { return has_work_.load(); };
  if (queue_.empty() && std::ranges::none_of(open_, &Communicator::has_launches)) {
    wakeup_.wait(lock, has_work);
  } else {
    wakeup_.wait_for(lock, sleep_time, has_work);
  }
  if (has_work_.exchange(false)) {
    queue_.splice(queue_.end(), inbox_);
    backoff_.restart();
  }
  return !is_ending_;
}

bool Launcher::launch_next() {
  if (queue_.empty()) {
    return false;
  }
  auto& [communicator, task, open_node] = queue_.front();
  if (!communicator->is_aborted() && std::ranges::find(open_, communicator) == open_.end()) {
    open_.splice(open_.end(), open_node);
  }
  const bool is_finished = communicator->launch(task, last_ends_.front());
  if (is_finished) {
    std::swap(last_ends_.front(), last_ends_.back());
    queue_.pop_front();
  }
  return is_finished;
}

// An abort can wait for the process's other GPUs. The buffers are released independently.
void Launcher::close(const std::shared_ptr<Communicator>& communicator) noexcept {
  const bool is_launching = communicator->is_launching();
  const auto on_pool = [this](const auto& task) {
    try {
      pool_->submit(task);
    } catch (const std::bad_alloc&) {
      task();
    }
  };
  on_pool([communicator, is_launching] {
    communicator->abort();
    if (is_launching) {
      communicator->release_buffers();
    }
  });
  if (!is_launching) {
    on_pool([communicator] { communicator->release_buffers(); });
  }
}

void Launcher::close_aborted() noexcept {
  // The operations of an aborted communicator must not wait for other communicators' launches.
  queue_.remove_if([](const QueuedLaunch& each) { return each.communicator->is_aborted(); });
  std::erase_if(open_, [this](const std::shared_ptr<Communicator>& communicator) {
    const bool is_aborted = communicator->is_aborted();
    if (is_aborted) {
      close(communicator);
    }
    return is_aborted;
  });
}

}  // namespace antiphon::nccl
