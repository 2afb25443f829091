#pragma once

#include <antiphon/antiphon.hpp>
#include <antiphon/cuda.hpp>

#include "overlap.hpp"

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <vector>

namespace antiphon::torch_backend {

using at::Tensor;
using TensorList = std::vector<Tensor>;

[[noreturn]] void refuse(const std::string& reason);

/// The one tensor that c10d passes in a list.
template <class T>
T& only(std::vector<T>& list) {
  if (list.size() != 1) {
    refuse("a rank has one tensor or list in an operation, not " + std::to_string(list.size()));
  }
  return list.front();
}

/// This thread's current stream on a CUDA device.
CudaStream current_stream(c10::Device device);
/// A view of a contiguous tensor.
Buffer buffer_of(const Tensor& tensor);

/// The tensors that an operation has borrowed. The operation works on a copy of any tensor that is
/// not contiguous, or is a conjugate or negative view.
class Tensors {
 public:
  Buffer read(const Tensor& tensor) { return use(tensor, /*writes=*/false); }
  Buffer write(const Tensor& tensor) { return use(tensor, /*writes=*/true); }
  std::vector<Buffer> read(const TensorList& tensors);
  std::vector<Buffer> write(const TensorList& tensors);
  /// For an argument that only some ranks write.
  Buffer use(const Tensor& tensor, bool writes);
  /// Records a sparse tensor whose contents the operation replaces by itself.
  void write_sparse(const Tensor& tensor);
  /// Call it after the data has been added, since the valid factors depend on the data's type.
  ReduceOp op(const c10d::ReduceOp& op);

  /// That of the first tensor, or the host.
  [[nodiscard]] c10::Device device() const {
    return arguments_.empty() ? c10::kCPU : arguments_.front().tensor.device();
  }
  [[nodiscard]] bool has_copies() const noexcept;
  [[nodiscard]] bool has_copies_to_write_back() const noexcept;

  /// Whether either operation may write memory that the other uses, judging by address ranges.
  [[nodiscard]] bool may_conflict_with(const Tensors& other) const;
  /// The exact answer, which is slower.
  [[nodiscard]] bool conflicts_with(const Tensors& other) const;

  /// Gives the copies their values, once no earlier operation can change the tensors. On a GPU it
  /// only enqueues that on this thread's current stream.
  void fill_copies() const;
  /// After a success.
  void copy_back() const;

 private:
  struct Argument {
    Tensor tensor;
    Tensor copy;           ///< Undefined if the operation uses `tensor` itself.
    c10::Storage storage;  ///< Keeps the memory if the program gives `tensor` other memory.
    AddressRange range;
    bool is_written = false;
  };

  [[nodiscard]] bool find_conflict(const Tensors& other, bool is_exact) const;

  c10::SmallVector<Argument, 2> arguments_;
};

/// Blocks until this thread's current stream on `device` is idle. Does nothing for the host.
void synchronize_stream(c10::Device device);

/// `to = from`, unseen by autograd, and over on return.
void assign(const Tensor& to, const Tensor& from);

}  // namespace antiphon::torch_backend
