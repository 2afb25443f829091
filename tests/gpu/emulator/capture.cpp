#include "tests/gpu/emulator/capture.hpp"

#include "tests/gpu/emulator/stream.hpp"

#include <algorithm>

namespace test::emulator {
namespace {

std::mutex captures_mutex;

std::vector<Capture*>& captures() {
  static auto& all = *new std::vector<Capture*>();
  return all;
}

}  // namespace

std::shared_ptr<Capture> Capture::begin() {
  auto capture = std::make_shared<Capture>();
  const std::scoped_lock lock(captures_mutex);
  captures().push_back(capture.get());
  return capture;
}

std::unique_ptr<Graph> Capture::end() {
  const std::scoped_lock lock(captures_mutex, mutex_);
  std::erase(captures(), this);
  for (EmulatedStream* const stream : streams_) {
    stream->set_capture(nullptr);
  }
  return is_invalidated_ ? nullptr : std::make_unique<Graph>(std::move(graph_));
}

antiphon::cuda::CaptureMode& Capture::thread_mode() noexcept {
  thread_local auto mode = antiphon::cuda::CaptureMode::global;
  return mode;
}

bool Capture::allow_unsafe_call() {
  if (thread_mode() == antiphon::cuda::CaptureMode::relaxed) {
    return true;
  }
  const std::scoped_lock lock(captures_mutex);
  std::ranges::for_each(captures(), &Capture::invalidate);
  return captures().empty();
}

void Capture::add(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  graph_.push_back(std::move(task));
}

void Capture::join(EmulatedStream& stream, const std::shared_ptr<Capture>& self) {
  const std::scoped_lock lock(mutex_);
  streams_.push_back(&stream);
  stream.set_capture(self);
}

}  // namespace test::emulator
