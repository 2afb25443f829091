// Replaces torch's streams and events on CUDA by calls of the emulated driver. Tensors from DLPack
// can then be given to the backend, though torch itself can run no kernel on them.

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <bit>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxSetCurrent(void* context);
int cuStreamCreateWithPriority(void** stream, unsigned flags, int priority);
int cuStreamSynchronize(void* stream);
int cuEventCreate(void** event, unsigned flags);
int cuEventRecord(void* event, void* stream);
int cuStreamWaitEvent(void* stream, void* event, unsigned flags);
int cuEventDestroy_v2(void* event);
}
// NOLINTEND(readability-identifier-naming)

namespace {

thread_local c10::StreamId current_stream = 0;

/// The process uses one GPU, and a stream's id is its handle.
class EmulatedCuda final : public c10::impl::DeviceGuardImplInterface {
 public:
  explicit EmulatedCuda(int index) : device_(c10::kCUDA, static_cast<c10::DeviceIndex>(index)) {
    check(cuDevicePrimaryCtxRetain(&context_, index));
    for (void*& stream : pool_) {
      on_device(cuStreamCreateWithPriority, &stream, 1U, 0);
    }
  }

  [[nodiscard]] c10::DeviceType type() const override { return c10::kCUDA; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(device_.index() + 1);
  }
  [[nodiscard]] c10::Device getDevice() const override { return device_; }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device /*device*/) const override {
    return device_;
  }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}

  [[nodiscard]] c10::Stream getStream(c10::Device /*device*/) const override {
    return stream_of(current_stream);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_of(std::exchange(current_stream, stream.id()));
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device /*device*/,
                                                    bool /*is_urgent*/) const override {
    return stream_of(std::bit_cast<c10::StreamId>(pool_.at(next_in_pool_++ % pool_.size())));
  }
  [[nodiscard]] void* getStreamNativeHandle(const c10::Stream stream) const override {
    return std::bit_cast<void*>(stream.id());
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    on_device(cuStreamSynchronize, getStreamNativeHandle(stream));
  }

  void record(void** event, const c10::Stream& stream, const c10::DeviceIndex /*device*/,
              const c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) {
      on_device(cuEventCreate, event, 0U);
    }
    on_device(cuEventRecord, *event, getStreamNativeHandle(stream));
  }
  void block(void* event, const c10::Stream& stream) const override {
    on_device(cuStreamWaitEvent, getStreamNativeHandle(stream), event, 0U);
  }
  void destroyEvent(void* event, const c10::DeviceIndex /*device*/) const noexcept override {
    cuEventDestroy_v2(event);
  }

 private:
  static void check(int result) { TORCH_CHECK(result == 0, "the emulated driver gave ", result); }

  template <class... Arguments>
  void on_device(int (*function)(Arguments...), Arguments... arguments) const {
    check(cuCtxSetCurrent(context_));
    check(function(arguments...));
  }

  [[nodiscard]] c10::Stream stream_of(c10::StreamId id) const {
    return c10::Stream(c10::Stream::UNSAFE, device_, id);
  }

  c10::Device device_;
  void* context_ = nullptr;
  std::array<void*, 32> pool_{};
  mutable std::atomic<std::size_t> next_in_pool_ = 0;
};

}  // namespace

extern "C" {

void emulate_torch_cuda(int device) {
  const c10::impl::DeviceGuardImplRegistrar registrar(c10::kCUDA, new EmulatedCuda(device));
}

void set_torch_stream(void* stream) { current_stream = std::bit_cast<c10::StreamId>(stream); }

void* torch_stream() { return std::bit_cast<void*>(current_stream); }

}  // extern "C"
