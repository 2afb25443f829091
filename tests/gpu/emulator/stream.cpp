#include "tests/gpu/emulator/stream.hpp"

#include "tests/gpu/emulator/capture.hpp"
#include "tests/gpu/emulator/violation.hpp"

#include <cfenv>
#include <thread>
#include <utility>

namespace test::emulator {

void EmulatedStream::Position::wait() const {
  std::unique_lock lock(stream_->mutex_);
  stream_->progressed_.wait(lock, [this] { return is_reached(); });
}

EmulatedStream::EmulatedStream() { std::thread(&EmulatedStream::run, this).detach(); }

void EmulatedStream::push(std::function<void()> task) {
  require(!is_reserved_, "work was queued on a stream before NCCL had launched there");
  if (const auto into = capture()) {
    return into->add(std::move(task));
  }
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    ++queued_;
  }
  pushed_.notify_one();
}

EmulatedStream::Position EmulatedStream::record() {
  require(!is_reserved_, "an event was recorded before NCCL had launched");
  return end();
}

EmulatedStream::Position EmulatedStream::end() {
  const std::scoped_lock lock(mutex_);
  return {*this, queued_};
}

std::shared_ptr<Capture> EmulatedStream::capture() {
  const std::scoped_lock lock(mutex_);
  return capture_;
}

void EmulatedStream::set_capture(std::shared_ptr<Capture> capture) {
  const std::scoped_lock lock(mutex_);
  capture_.swap(capture);
}

void EmulatedStream::run() {
  std::fesetenv(FE_DFL_ENV);  // Do not inherit the creating thread's rounding mode.
  for (std::unique_lock lock(mutex_);;) {
    pushed_.wait(lock, [this] { return !tasks_.empty(); });
    auto task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    ++done_;
    progressed_.notify_all();
  }
}

}  // namespace test::emulator
