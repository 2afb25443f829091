#pragma once

#include "tests/conformance/conformance.hpp"
#include "tests/gpu/device_api.hpp"

#include <cstring>
#include <thread>

// Helpers for the tests whose buffers are in device memory.

namespace test {

/// A timeout within which the other ranks say what they are doing, also on a loaded machine.
inline constexpr std::chrono::milliseconds answer_time{600};

/// Makes the GPU of `rank` this thread's current device, and returns a new stream on it.
CudaStream stream_for(int rank);

/// Whether NCCL is enabled, and has a GPU for each of `ranks` ranks.
bool has_nccl_for(int ranks);

/// Bytes on a GPU, which are written and read in the order of one stream.
class DeviceBytes {
 public:
  DeviceBytes(CudaStream stream, std::span<const std::byte> initial);

  /// Only queues the copy, which must have finished before the next `write` or `read` on the host.
  void write(std::span<const std::byte> data) const;
  /// Queues a copy from `other`.
  void assign(const DeviceBytes& other) const;
  /// Waits for the stream.
  [[nodiscard]] std::span<const std::byte> read_bytes() const;

  [[nodiscard]] Buffer as(ElementType type) const {
    return cuda_buffer<void>(memory_, size_ / type.size(), type, stream_);
  }

 private:
  CudaStream stream_;
  std::size_t size_;
  std::byte* memory_;
  std::byte* pinned_;
};

template <class T>
class DeviceVector : public DeviceBytes {
 public:
  DeviceVector(CudaStream stream, const std::vector<T>& initial)
      : DeviceBytes(stream, std::as_bytes(std::span(initial))) {}

  void write(const std::vector<T>& data) const {
    DeviceBytes::write(std::as_bytes(std::span(data)));
  }

  [[nodiscard]] std::vector<T> read() const {
    const auto bytes = read_bytes();
    std::vector<T> data(bytes.size() / sizeof(T));
    std::ranges::copy(bytes, reinterpret_cast<std::byte*>(data.data()));
    return data;
  }

  [[nodiscard]] Buffer buffer() const { return as(ElementType::of<T>()); }
};

/// A strided view of the elements at even positions.
template <class T>
Buffer every_other(const DeviceVector<T>& data) {
  const Buffer all = data.buffer();
  return Buffer(all.data(), all.count() / 2, all.type(), all.device(), all.stream()).with_stride(2);
}

template <class Condition>
void await(Condition is_true) {
  while (!is_true()) {
    std::this_thread::sleep_for(1ms);
  }
}

/// Blocks a stream, as a long kernel would, until the gate is opened or destroyed.
class StreamGate {
 public:
  explicit StreamGate(CudaStream stream);
  StreamGate(const StreamGate&) = delete;
  StreamGate& operator=(const StreamGate&) = delete;
  ~StreamGate() { open(); }

  void open() const { flag_ = 1; }

 private:
  std::atomic<std::uint32_t>& flag_;
};

/// Creates the group's communicator and its connections. On a real GPU, doing so later could wait
/// for a blocked stream.
void warm_up(const Group& group, CudaStream stream);

}  // namespace test
