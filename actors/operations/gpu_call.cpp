#include "actors/operations/gpu_call.hpp"

#include <algorithm>
#include <bit>

namespace antiphon {

std::shared_ptr<detail::State> StreamWait::take_awaited() noexcept {
  const std::scoped_lock lock(mutex_);
  return std::exchange(awaited_, nullptr);
}

void StreamWait::enqueue(const Marker& end) noexcept {
  std::exception_ptr failure;
  try {
    end.make_stream_wait(stream_);
  } catch (...) {
    failure = std::current_exception();
  }
  settle(std::move(failure));
}

void StreamWait::notify() noexcept {
  if (const auto awaited = take_awaited()) {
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

// The streams that the operation waits for.

void GpuCall::add_input_stream(Stream stream, bool may_be_captured) {
  if (std::ranges::find(inputs_, stream, &Input::stream) != inputs_.end()) {
    return;
  }
  const Gpu::Current current(gpu_);
  if (!may_be_captured) {
    gpu_.throw_if_capturing(stream);
  }
  const bool is_capturing = may_be_captured && gpu_.is_capturing(stream);
  if (!inputs_.empty() && is_capturing != captured_stream_.has_value()) {
    throw Error(ErrorCode::invalid_argument, "",
                "only some of the operation's streams are being captured");
  }
  if (!is_capturing) {
    inputs_.push_back({stream, gpu_.mark(stream)});
    return;
  }
  if (captured_stream_) {
    gpu_.order_after(*captured_stream_, stream);
  } else if (std::bit_cast<std::uintptr_t>(stream.handle) == cuda::per_thread_stream) {
    throw Error(ErrorCode::invalid_argument, "",
                "cudaStreamPerThread cannot be captured, since the library's threads cannot use "
                "it; pass a stream from cudaStreamCreate");
  } else {
    captured_stream_ = stream;
  }
  inputs_.push_back({stream, std::nullopt});
}

bool GpuCall::are_inputs_ready() const noexcept try {
  return std::ranges::all_of(
      inputs_, [](const Input& input) { return !input.marker || input.marker->is_reached(); });
} catch (const std::exception&) {
  return true;
}

void GpuCall::wait_for_inputs_on(Stream stream) const {
  for (const Input& input : inputs_) {
    if (input.marker) {
      input.marker->make_stream_wait(stream);
    }
  }
}

// The streams that wait for the operation.

bool GpuCall::claim(StreamWait& wait) {
  late_failure_handlers_.reserve(late_failure_handlers_.size() + 1);
  const bool is_claimed = wait.claim();
  if (is_claimed) {
    late_failure_handlers_.push_back(std::move(wait.on_late_failure));
  }
  return is_claimed;
}

void GpuCall::add(const std::shared_ptr<StreamWait>& wait) {
  std::unique_lock lock(mutex_);
  if (const std::optional<Marker> end = end_; !end) {
    waits_.push_back(wait);
  } else if (claim(*wait)) {
    lock.unlock();
    wait->enqueue(*end);
  }
}

void GpuCall::set_end(std::uint64_t attempt, const Marker& end) {
  std::unique_lock lock(mutex_);
  while (attempt == attempt_ && !waits_.empty()) {
    const auto wait = waits_.back().lock();
    const bool is_claimed = wait && claim(*wait);
    waits_.pop_back();
    if (is_claimed) {
      lock.unlock();
      wait->enqueue(end);
      lock.lock();
    }
  }
  if (attempt == attempt_) {
    end_ = end;
  }
}

bool GpuCall::restart() {
  const std::scoped_lock lock(mutex_);
  ++attempt_;
  end_.reset();
  return late_failure_handlers_.empty();
}

void GpuCall::on_failure(const Error& error) noexcept {
  // After this, no other thread adds a stream.
  if (restart()) {
    return;
  }
  for (StreamWait::OnFailure& handler : late_failure_handlers_) {
    if (const auto function = std::exchange(handler, nullptr)) {
      function(error);
    }
  }
}

}  // namespace antiphon
