#pragma once

#include <antiphon/detail/continuation.hpp>
#include <antiphon/detail/owning_list.hpp>

#include "runtime/kernels/gpu.hpp"

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

namespace antiphon {

/// The thread that calls CUDA for the loops of this process. Each GPU has one. It never ends, so
/// the object must never be destroyed.
class GpuThread {
 public:
  /// The thread calls `check_device` a few times a second.
  GpuThread(Gpu& gpu, std::function<void()> check_device);

  /// Tasks run in the order of submission. The loop may call it.
  void submit(std::shared_ptr<detail::PoolTask> task) noexcept;
  /// The same for work that the caller can do without. An exception from `work` is ignored.
  void submit_optional(std::function<void()> work);

 private:
  [[noreturn]] void run(Gpu& gpu, const std::function<void()>& check_device);

  std::mutex mutex_;
  std::condition_variable wakeup_;
  detail::OwningList<detail::PoolTask> tasks_;
};

}  // namespace antiphon
