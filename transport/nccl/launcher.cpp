#include "transport/nccl/launcher.hpp"

#include "runtime/system/thread.hpp"

#include <algorithm>

namespace antiphon::nccl {

Launcher::Launcher() : thread_(start_thread("antiphon-nccl", [this] { run(); })) {}

Launcher::~Launcher() {
  {
    const std::scoped_lock lock(mutex_);
    has_work_ = is_ending_ = true;
  }
  wakeup_.notify_one();
  thread_.join();
}

void Launcher::submit(const std::shared_ptr<Communicator>& communicator, LaunchTask task) {
  Communicators entry{communicator};
  communicator->add(std::move(task));
  {
    const std::scoped_lock lock(mutex_);
    inbox_.splice(inbox_.end(), entry);
    has_work_ = true;
  }
  wakeup_.notify_one();
}

void Launcher::run() noexcept {
  const Gpu::RelaxedCaptureMode relaxed;
  for (bool made_progress = true; await_work(made_progress);) {
    made_progress = launch_next();
    for (const auto& communicator : polled_) {
      made_progress = communicator->poll() || made_progress;
    }
    std::erase_if(polled_, std::not_fn(&Communicator::needs_polling));
  }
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
  if (queue_.empty() && polled_.empty()) {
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

bool Launcher::launch_next() noexcept {
  if (queue_.empty()) {
    return false;
  }
  Communicator& communicator = *queue_.front();
  if (!communicator.launch_next([&](Gpu& gpu) { return stream_on(gpu, communicator.library()); })) {
    return false;
  }
  if (std::ranges::find(polled_, queue_.front()) == polled_.end()) {
    polled_.splice(polled_.end(), queue_, queue_.begin());
  } else {
    queue_.pop_front();
  }
  return true;
}

std::shared_ptr<const SideStream> Launcher::stream_on(Gpu& gpu, const Library& library) {
  auto& stream = streams_[&gpu];
  if (!stream || library.orders_launches()) {
    stream = std::make_shared<const SideStream>(gpu);
  }
  return stream;
}

}  // namespace antiphon::nccl
