#pragma once

#include <antiphon/antiphon.hpp>
#include <antiphon/cuda.hpp>

#include "../../common/strided_array.hpp"

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <vector>

namespace antiphon::torch_backend {

using at::Tensor;
using python::AddressRange;
using TensorList = std::vector<Tensor>;

/// Throws `invalid_argument`, with the concatenation of `words` as its reason.
[[noreturn]] void reject(const auto&... words) {
  throw Error(ErrorCode::invalid_argument, "", c10::str(words...));
}

/// This thread's current stream on a CUDA device.
CudaStream current_stream(c10::Device device);
/// Whether the program has used CUDA through torch. It takes the GIL, and does not initialise CUDA.
bool is_cuda_initialized();
/// A view of a contiguous tensor.
Buffer buffer_of(const Tensor& tensor);

/// The tensors of one operation, kept alive until it ends. The operation works on a copy of a
/// tensor that is not contiguous, or is a conjugate or negative view.
class TensorArguments {
 public:
  Buffer add(const Tensor& tensor, bool is_written);
  std::vector<Buffer> add(const TensorList& tensors, bool are_written);
  /// `tensors` is a tensor or a list.
  auto read(const auto& tensors) { return add(tensors, false); }
  auto write(const auto& tensors) { return add(tensors, true); }
  /// Records a sparse tensor whose contents the operation replaces.
  void write_sparse(const Tensor& tensor);
  /// Converts `op`. Add the data first, since the valid factors depend on the data's type.
  ReduceOp op(const c10d::ReduceOp& op);

  /// The device of the first tensor, or the host if there is none.
  [[nodiscard]] c10::Device device() const noexcept { return device_; }
  [[nodiscard]] bool has_copies() const noexcept;
  [[nodiscard]] bool has_copies_to_write_back() const noexcept;

  /// Whether either operation writes memory that the other uses. Unless `is_exact`, it compares
  /// only address ranges, which is quicker and may report a conflict where there is none.
  [[nodiscard]] bool conflicts_with(const TensorArguments& other, bool is_exact) const;

  /// Copies the tensors in. Call it once no earlier operation can change them. On a GPU it only
  /// enqueues the copies on this thread's current stream.
  void fill_copies() const;
  /// Writes the copies of outputs to their tensors. Call it after a success. On a GPU it waits for
  /// the copies, unless they `are_captured` in a CUDA graph.
  void copy_back(bool are_captured) const;
  /// Releases the tensors, of which none has a copy to write back. Call it once the current stream
  /// waits for the operation. If a tensor was allocated on another stream, the program must keep
  /// it alive, as with torch's NCCL backend. But for a message or a copy, the allocator is told.
  void release(bool is_message);

 private:
  struct Argument {
    Tensor tensor;
    Tensor copy;           ///< Undefined if the operation uses `tensor` itself.
    c10::Storage storage;  ///< Keeps the memory alive if the program replaces the storage.
    AddressRange range;
    bool is_written = false;
    bool is_copied = false;
  };

  void append(Argument argument);

  c10::SmallVector<Argument, 2> arguments_;
  c10::Device device_ = c10::kCPU;
};

/// Blocks until this thread's current stream on `device` is idle. Without an index, `device` is the
/// current one. Does nothing for the host.
void synchronize_stream(c10::Device device);

/// Copies `from` to `to` without autograd, and waits until the copy is complete.
void assign(const Tensor& to, const Tensor& from);

}  // namespace antiphon::torch_backend
