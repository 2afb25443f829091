#pragma once

#include "actors/custody.hpp"
#include "runtime/kernels/processor.hpp"
#include "transport/nccl/launch_task.hpp"

namespace antiphon {

/// What all cargoes do: they keep their operation in custody, follow its streams, and give NCCL
/// aligned arrays, which are copies where the program's memory is none.
class Hold : public nccl::LaunchBuffers {
 public:
  explicit Hold(const std::shared_ptr<Operation>& operation) noexcept
      : custody_(operation), call_(*operation->gpu) {}

  [[nodiscard]] nccl::Program load(Stream stream) final {
    processor_ = {call_.gpu(), stream};
    call_.precede(stream);
    return program();
  }

  void unload() final {
    if (!packed_output_.empty()) {
      processor_.write(*output_, 0, packed_output_);
    }
  }

 protected:
  [[nodiscard]] virtual nccl::Program program() = 0;

  [[nodiscard]] const Processor& processor() const noexcept { return processor_; }

  // Each of these is for one region, which lasts as long as the cargo.

  [[nodiscard]] std::byte* input(const Region& region, std::size_t alignment) {
    std::byte* const data = array_at(region, alignment);
    return data != nullptr ? data : copy_of_input(region);
  }

  [[nodiscard]] std::byte* copy_of_input(const Region& region) {
    const MutableBytes copy = input_memory_.get(processor_, region.size());
    processor_.read(region, 0, copy);
    return copy.data();
  }

  [[nodiscard]] std::byte* output(const Region& region, std::size_t alignment) {
    std::byte* const data = array_at(region, alignment);
    return data != nullptr
               ? data
               : output_from(output_memory_.get(processor_, region.size()).data(), region);
  }

  /// The result for `region` will be at `data`.
  std::byte* output_from(std::byte* data, const Region& region) noexcept {
    if (data != region.find(0, region.size())) {
      output_ = &region;
      packed_output_ = {data, region.size()};
    }
    return data;
  }

 private:
  static std::byte* array_at(const Region& region, std::size_t alignment) noexcept {
    std::byte* const data = region.find(0, region.size());
    return address_of({data, 0}) % alignment == 0 ? data : nullptr;
  }

  Custody custody_;
  const GpuCall& call_;
  Processor processor_;
  Processor::Memory input_memory_;
  Processor::Memory output_memory_;
  const Region* output_ = nullptr;
  Bytes packed_output_;
};

}  // namespace antiphon
