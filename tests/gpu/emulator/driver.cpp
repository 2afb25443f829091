// Implements the library's GPU interface with the emulated devices, in place of CUDA.

#include <antiphon/error.hpp>

#include "runtime/kernels/gpu_registry.hpp"
#include "tests/gpu/emulator/device.hpp"
#include "tests/gpu/emulator/kernels.hpp"
#include "tests/gpu/emulator/violation.hpp"

#include <optional>

namespace test::emulator {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

class EmulatedGpu final : public Gpu {
 public:
  explicit EmulatedGpu(int index)
      : Gpu(index), device_(EmulatedDevice::at(index)), kernels_(make_kernels(*this)) {}

  [[nodiscard]] std::uint64_t identity() const noexcept override {
    return std::bit_cast<std::uintptr_t>(device_.adopt(nullptr));
  }
  bool can_access(const void* address) override { return device_.can_access(address); }
  [[nodiscard]] const GpuKernels& kernels() const noexcept override { return *kernels_; }

  std::byte* allocate(std::size_t bytes) override {
    if (healthy_device().health == EmulatedDevice::Health::out_of_memory) {
      throw Error(ErrorCode::resource_exhausted, "", "the emulated GPU is out of memory");
    }
    return device_.allocate(bytes);
  }
  void free(std::byte* memory) noexcept override {
    device_.synchronise();
    device_.free(memory);
  }
  std::byte* allocate_async(Stream /*stream*/, std::size_t bytes) override {
    return allocate(bytes);
  }
  void free_async(Stream stream, std::byte* memory) noexcept override {
    device_.stream(stream.handle).push([this, memory] { device_.free(memory); });
  }
  void copy(Stream stream, std::byte* to, Bytes from) override {
    healthy_device().copy(stream.handle, to, from.data(), from.size());
  }

 private:
  using Recording = std::optional<EmulatedStream::Position>;

  void enter() override { EmulatedDevice::current().push_back(&device_); }
  void leave() noexcept override { EmulatedDevice::current().pop_back(); }
  void* make_pinned(std::size_t bytes) override { return EmulatedDevice::allocate_pinned(bytes); }
  void* make_stream() override { return &healthy_device().make_stream(); }
  void* make_event() override { return new Recording(); }

  void record(void* event, Stream stream) override {
    if (!healthy_device().has_stream(stream.handle)) {
      throw Error(ErrorCode::invalid_argument, "", "the stream is of another device");
    }
    *static_cast<Recording*>(event) = device_.stream(stream.handle).record();
  }
  bool is_complete(void* event) override {
    healthy_device();
    return position_of(event).is_reached();
  }
  void stream_wait_event(Stream stream, void* event) override {
    healthy_device().stream(stream.handle).push([position = position_of(event)] {
      position.wait();
    });
  }

  static EmulatedStream::Position position_of(void* event) {
    const Recording& recording = *static_cast<Recording*>(event);
    require(recording.has_value(), "an event was used before it was recorded");
    return *recording;
  }

  EmulatedDevice& healthy_device() {
    if (device_.health == EmulatedDevice::Health::broken) {
      throw Error(ErrorCode::system, "", "the emulated GPU has failed");
    }
    return device_;
  }

  EmulatedDevice& device_;
  std::unique_ptr<GpuKernels> kernels_;
};

class EmulatedDriver final : public GpuDriver {
 public:
  EmulatedDriver() noexcept { substitute_gpu_driver(*this); }

  int count() override { return EmulatedDevice::count(); }
  std::unique_ptr<Gpu> open(int index) override { return std::make_unique<EmulatedGpu>(index); }
  int index_of(const void* address) override {
    const EmulatedDevice* const owner = EmulatedDevice::owner_of(address);
    const auto& current = EmulatedDevice::current();
    return owner != nullptr ? owner->index() : current.empty() ? 0 : current.back()->index();
  }
};

EmulatedDriver driver;

}  // namespace
}  // namespace test::emulator
