#include "actors/operations/gpu_call.hpp"

#include <algorithm>

namespace antiphon {

bool StreamWait::enqueue(const Event& end) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!awaited_) {
    return false;
  }
  try {
    end.make_stream_wait(stream_);
  } catch (const std::exception&) {
    return false;  // It completes with the operation instead.
  }
  awaited_.reset();
  return true;
}

void StreamWait::notify() noexcept {
  std::unique_lock lock(mutex_);
  if (const auto awaited = std::exchange(awaited_, nullptr)) {
    lock.unlock();
    settle(awaited->exception());
  }
}

void StreamWait::interrupt(const std::shared_ptr<State>& /*self*/) {
  std::unique_lock lock(mutex_);
  if (const auto awaited = awaited_) {
    lock.unlock();
    cancel(awaited);
  }
}

void GpuCall::add_input_stream(Stream stream) {
  if (std::ranges::find(inputs_, stream, &Input::stream) == inputs_.end()) {
    inputs_.push_back({stream, Event(gpu_, stream)});
  }
}

bool GpuCall::are_inputs_ready() const noexcept try {
  return std::ranges::all_of(inputs_, &Event::is_complete, &Input::event);
} catch (const std::exception&) {
  return true;
}

void GpuCall::wait_for_inputs_on(Stream stream) const {
  for (const Input& input : inputs_) {
    input.event.make_stream_wait(stream);
  }
}

bool GpuCall::add(const std::shared_ptr<StreamWait>& wait) {
  const std::scoped_lock lock(mutex_);
  if (!end_) {
    waits_.push_back(wait);
    return false;
  }
  is_end_awaited_ = true;
  return wait->enqueue(*end_);
}

GpuCall::StreamWaits GpuCall::set_end(std::shared_ptr<const Event> end) {
  const std::scoped_lock lock(mutex_);
  end_ = std::move(end);
  StreamWaits enqueued;
  enqueued.reserve(waits_.size());
  for (const auto& each : std::exchange(waits_, {})) {
    if (auto wait = each.lock(); wait && wait->enqueue(*end_)) {
      enqueued.push_back(std::move(wait));
      is_end_awaited_ = true;
    }
  }
  return enqueued;
}

bool GpuCall::clear_end() {
  const std::scoped_lock lock(mutex_);
  if (!is_end_awaited_) {
    end_.reset();
  }
  return !is_end_awaited_;
}

}  // namespace antiphon
