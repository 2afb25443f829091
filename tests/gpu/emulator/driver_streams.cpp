// The emulated driver's functions for streams, events and graphs.

#include "tests/gpu/emulator/driver_call.hpp"
#include "tests/gpu/emulator/violation.hpp"

#include <chrono>
#include <condition_variable>
#include <optional>

namespace test::emulator {
namespace {

using antiphon::cuda::CaptureStatus;
using Word = std::atomic<std::uint32_t>;
using SharedGraph = std::shared_ptr<const Graph>;

struct EmulatedEvent {
  std::optional<EmulatedStream::Position> position;
  std::shared_ptr<Capture> capture;  ///< Instead, if it was recorded in a capture.
};

/// Wakes the streams that wait for a value. They also poll, since the host may write the value.
std::condition_variable& value_written() {
  static auto& only = *new std::condition_variable();
  return only;
}

Word& word_at(const EmulatedDevice& device, void* address) {
  return *reinterpret_cast<Word*>(device.resolve(address));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {

Result cuStreamCreateWithPriority(void** stream, unsigned /*flags*/, int /*priority*/) {
  return device_call(__func__, [&](EmulatedDevice& device) { *stream = &device.make_stream(); });
}

Result cuStreamQuery(void* handle) {
  return unsafe_call(__func__, [&](EmulatedDevice& device) {
    return device.stream(handle).end().is_reached() ? Result::success : Result::not_ready;
  });
}

Result cuStreamSynchronize(void* handle) {
  return stream_call(__func__, handle, [](EmulatedDevice&, EmulatedStream& stream) {
    if (const auto capture = stream.capture()) {
      capture->invalidate();
      return Result::capture_unsupported;
    }
    stream.record().wait();
    return Result::success;
  });
}

// A device that has faulted does no more work.
Result cuStreamWriteValue32_v2(void* handle, void* address, std::uint32_t value,
                               unsigned /*flags*/) {
  return stream_call(__func__, handle, [&](EmulatedDevice& device, EmulatedStream& stream) {
    stream.push([&device, &word = word_at(device, address), value] {
      if (device.health != EmulatedDevice::Health::faulted) {
        word = value;
        value_written().notify_all();
      }
    });
    return Result::success;
  });
}

Result cuStreamWaitValue32_v2(void* handle, void* address, std::uint32_t value,
                              unsigned /*flags*/) {
  return stream_call(__func__, handle, [&](EmulatedDevice& device, EmulatedStream& stream) {
    stream.push([&device, &word = word_at(device, address), value] {
      static auto& mutex = *new std::mutex();
      while (static_cast<std::int32_t>(word - value) < 0 &&
             device.health != EmulatedDevice::Health::faulted) {
        std::unique_lock lock(mutex);
        value_written().wait_for(lock, std::chrono::microseconds(200));
      }
    });
    return Result::success;
  });
}

// Events.

Result cuEventCreate(void** event, unsigned /*flags*/) {
  return device_call(__func__, [&](EmulatedDevice&) { *event = new EmulatedEvent(); });
}

Result cuEventDestroy_v2(void* event) {
  delete static_cast<EmulatedEvent*>(event);
  return Result::success;
}

Result cuEventRecord(void* event, void* handle) {
  return stream_call(__func__, handle, [&](EmulatedDevice&, EmulatedStream& stream) {
    *static_cast<EmulatedEvent*>(event) = {stream.record(), stream.capture()};
    return Result::success;
  });
}

Result cuStreamWaitEvent(void* handle, void* event, unsigned /*flags*/) {
  return stream_call(__func__, handle, [&](EmulatedDevice&, EmulatedStream& stream) {
    const auto& [position, capture] = *static_cast<EmulatedEvent*>(event);
    require(position.has_value(), "an event was used before it was recorded");
    if (stream.capture() && stream.capture() != capture) {
      stream.capture()->invalidate();
      return Result::capture_invalidated;
    }
    capture ? capture->join(stream, capture) : stream.push([at = *position] { at.wait(); });
    return Result::success;
  });
}

// Graphs.

Result cuStreamIsCapturing(void* handle, CaptureStatus* status) {
  return stream_call(__func__, handle, [&](EmulatedDevice&, EmulatedStream& stream) {
    *status = stream.capture() ? CaptureStatus::active : CaptureStatus::none;
    return Result::success;
  });
}

Result cuStreamBeginCapture_v2(void* handle, antiphon::cuda::CaptureMode /*mode*/) {
  return stream_call(__func__, handle, [](EmulatedDevice&, EmulatedStream& stream) {
    const auto capture = Capture::begin();
    capture->join(stream, capture);
    return Result::success;
  });
}

Result cuStreamEndCapture(void* handle, void** graph) {
  return stream_call(__func__, handle, [&](EmulatedDevice&, EmulatedStream& stream) {
    SharedGraph captured = stream.capture()->end();
    *graph = captured ? new SharedGraph(std::move(captured)) : nullptr;
    return *graph != nullptr ? Result::success : Result::capture_invalidated;
  });
}

Result cuGraphInstantiateWithFlags(void** executable, void* graph, std::uint64_t /*flags*/) {
  *executable = new SharedGraph(*static_cast<SharedGraph*>(graph));
  return Result::success;
}

Result cuGraphDestroy(void* graph) {
  delete static_cast<SharedGraph*>(graph);
  return Result::success;
}

Result cuGraphExecDestroy(void* executable) { return cuGraphDestroy(executable); }

Result cuGraphLaunch(void* executable, void* handle) {
  return stream_call(__func__, handle, [&](EmulatedDevice&, EmulatedStream& stream) {
    stream.push([graph = *static_cast<SharedGraph*>(executable)] {
      for (const auto& task : *graph) {
        task();
      }
    });
    return Result::success;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace test::emulator
