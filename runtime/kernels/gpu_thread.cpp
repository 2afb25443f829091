#include "runtime/kernels/gpu_thread.hpp"

#include "runtime/system/thread.hpp"

#include <chrono>
#include <utility>

namespace antiphon {
namespace {

struct OptionalWork final : detail::PoolTask {
  explicit OptionalWork(std::function<void()> function) noexcept : work(std::move(function)) {}

  void run() noexcept override try {
    work();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }

  std::function<void()> work;
};

}  // namespace

GpuThread::GpuThread(Gpu& gpu, std::function<void()> check_device) {
  start_thread("antiphon-gpu", [this, &gpu, check = std::move(check_device)] {
    run(gpu, check);
  }).detach();
}

void GpuThread::submit(std::shared_ptr<detail::PoolTask> task) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  wakeup_.notify_one();
}

void GpuThread::submit_optional(std::function<void()> work) {
  submit(std::make_shared<OptionalWork>(std::move(work)));
}

void GpuThread::run(Gpu& gpu, const std::function<void()>& check_device) {
  constexpr std::chrono::milliseconds check_interval{250};
  const Gpu::RelaxedCaptureMode relaxed;
  const Gpu::Current current(gpu);
  for (TimePoint next_check = TimePoint::clock::now() + check_interval;;) {
    std::unique_lock lock(mutex_);
    wakeup_.wait_until(lock, next_check, [this] { return !tasks_.empty(); });
    const auto task = tasks_.pop_front();
    lock.unlock();
    if (task) {
      task->run();
    }
    if (const TimePoint now = TimePoint::clock::now(); now >= next_check) {
      check_device();
      next_check = now + check_interval;
    }
  }
}

}  // namespace antiphon
