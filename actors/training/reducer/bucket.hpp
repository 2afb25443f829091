#pragma once

#include <antiphon/device_array.hpp>

#include "actors/training/reducer/layout.hpp"
#include "actors/training/reducer/ready_tracker.hpp"
#include "runtime/kernels/gpu.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace antiphon {

/// The memory of one bucket, and the hook's state for it.
class Bucket {
 public:
  /// Host memory comes from the runtime of `group`.
  Bucket(const BucketLayout& layout, std::size_t index, const Group& group);

  /// The buffer in which the program keeps the gradient of `parameter`, a member of this bucket.
  [[nodiscard]] Buffer gradient(std::size_t parameter) const noexcept;

  // On a GPU, a bucket has its own stream, so that the backward pass does not wait for the hook.

  /// Makes that stream wait for the work that the program has enqueued on the gradients.
  void order_after_gradients() const;
  /// Blocks until that stream's work is done.
  void wait_for_stream() const;

  /// Copies in the gradients that have their own buffers, and zeroes the unused gradients.
  void copy_in(std::span<const GradientFlags> flags) const;
  /// Copies the hook's results to those buffers, and updates `flags` from the results.
  void copy_out(std::span<GradientFlags> flags) const;

  [[nodiscard]] GradBucket view(const Group& group, std::uint64_t step, bool has_data,
                                double loss_scale) const;

  std::unique_ptr<HookState> state;

 private:
  void allocate(const Buffer& prototype, std::size_t count, const Group& group);

  std::size_t index_;
  bool is_last_;
  std::span<const std::size_t> members_;  ///< The parameters' indices, in descending order.
  std::vector<Parameter> parameters_;
  std::shared_ptr<void> host_memory_;
  Gpu* gpu_ = nullptr;
  std::optional<SideStream> stream_;
  DeviceArray gpu_memory_;
  Buffer buffer_;
  std::vector<Buffer> slots_;  ///< Each parameter's slice of `buffer_`.
};

}  // namespace antiphon
