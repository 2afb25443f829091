#include "tests/gpu/on_gpu.hpp"

#include <algorithm>
#include <cstdlib>

namespace test {

namespace {

/// All flags are allocated at the first call, since a later allocation could wait for a blocked
/// stream.
std::span<std::atomic<std::uint32_t>> flags() {
  constexpr std::size_t count = 4096;
  static const std::span all(new (device_api::allocate_pinned(count * sizeof(std::uint32_t)))
                                 std::atomic<std::uint32_t>[count](),
                             count);
  return all;
}

std::atomic<std::size_t> flags_used = 0;

}  // namespace

CudaStream stream_for(int rank) {
  device_api::use_gpu(rank % device_api::gpu_count());
  flags();
  return device_api::make_stream();
}

// NOLINTBEGIN(concurrency-mt-unsafe): nothing sets these
bool has_nccl_for(int ranks) {
  const char* const setting = std::getenv("ANTIPHON_NCCL");
  return (setting == nullptr || std::string_view(setting) != "0") &&
         (device_api::gpu_count() >= ranks || std::getenv("NCCL_HOSTID") != nullptr);
}
// NOLINTEND(concurrency-mt-unsafe)

DeviceBytes::DeviceBytes(CudaStream stream, std::span<const std::byte> initial)
    : stream_(stream),
      size_(initial.size()),
      memory_(device_api::allocate(size_ + 1)),
      pinned_(device_api::allocate_pinned(size_ + 1)) {
  write(initial);
  device_api::wait(stream_);
}

void DeviceBytes::write(std::span<const std::byte> data) const {
  std::ranges::copy(data, pinned_);
  device_api::copy(stream_, memory_, pinned_, size_);
}

void DeviceBytes::assign(const DeviceBytes& other) const {
  device_api::copy(stream_, memory_, other.memory_, size_);
}

std::span<const std::byte> DeviceBytes::read_bytes() const {
  device_api::copy(stream_, pinned_, memory_, size_);
  device_api::wait(stream_);
  return {pinned_, size_};
}

StreamGate::StreamGate(CudaStream stream) : flag_(flags()[flags_used++ % flags().size()]) {
  device_api::hold(stream, flag_);
}

void warm_up(const Group& group, CudaStream stream) {
  for (const std::size_t count : {small, large}) {
    const DeviceVector ones(stream, std::vector(count, 1));
    group.all_reduce(ones.buffer()).get();
    CHECK_EQ(ones.read(), std::vector(count, group.size()));
  }
}

}  // namespace test
