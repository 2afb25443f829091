#pragma once

#include <antiphon/device_array.hpp>

#include "actors/training/reducer/layout.hpp"
#include "actors/training/reducer/tally.hpp"
#include "runtime/kernels/gpu.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace antiphon {

/// The memory of one bucket, and its share of the hook's state.
class Bucket {
 public:
  /// Host memory comes from the runtime of `group`.
  Bucket(const Layout& layout, std::size_t index, const Group& group);

  /// Where the program has the gradient of `parameter`, which is among this bucket's.
  [[nodiscard]] Buffer gradient(std::size_t parameter) const noexcept;

  // On a GPU it has a stream of its own, so that the backward pass does not wait for its hook.

  /// Has that stream wait for the work that the program has queued on its gradients.
  void follow_the_program() const;
  /// Blocks until that stream's work is done.
  void await_work() const;

  /// Brings in the gradients that live elsewhere, and zeros for those that are not used.
  void gather(std::span<const Findings> findings) const;
  /// Hands the hook's results back, and adds what they show to `findings`.
  void scatter(std::span<Findings> findings) const;

  [[nodiscard]] GradBucket view(const Group& group, std::uint64_t step, bool has_data,
                                double loss_scale) const;

  std::unique_ptr<HookState> state;

 private:
  void allocate(const Buffer& model, std::size_t count, const Group& group);

  std::size_t index_;
  bool is_last_;
  std::span<const std::size_t> members_;  ///< Descending.
  std::vector<Parameter> parameters_;
  std::shared_ptr<void> host_memory_;
  Gpu* gpu_ = nullptr;
  std::optional<SideStream> stream_;
  DeviceArray gpu_memory_;
  Buffer buffer_;
  std::vector<Buffer> slots_;
};

}  // namespace antiphon
