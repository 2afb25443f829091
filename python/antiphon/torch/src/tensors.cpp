#include "tensors.hpp"

#include "version.hpp"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <pybind11/pybind11.h>

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>

namespace antiphon::torch_backend {
namespace {

/// Keeps `release` from taking a tensor that another thread is comparing with its own.
std::mutex release_mutex;

ElementType type_of(c10::ScalarType type) {
  switch (type) {
    case c10::kBool: return DataType::boolean;
    case c10::kChar: return DataType::i8;
    case c10::kShort: return DataType::i16;
    case c10::kInt: return DataType::i32;
    case c10::kLong: return DataType::i64;
    case c10::kByte: return DataType::u8;
    case c10::kUInt16: return DataType::u16;
    case c10::kUInt32: return DataType::u32;
    case c10::kUInt64: return DataType::u64;
    case c10::kHalf: return DataType::f16;
    case c10::kBFloat16: return DataType::bf16;
    case c10::kFloat: return DataType::f32;
    case c10::kDouble: return DataType::f64;
    case c10::kComplexFloat: return DataType::c64;
    case c10::kComplexDouble: return DataType::c128;
    default:
      return ElementType::opaque(static_cast<std::uint32_t>(c10::elementSize(type)),
                                 c10::toString(type));
  }
}

/// Copies `from` to `to` without autograd. On a GPU it uses this thread's current stream.
void enqueue_copy(const Tensor& to, const Tensor& from) {
  const c10::InferenceMode inference(to.is_inference());
  const c10::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard no_version(c10::DispatchKey::ADInplaceOrView);
  to.copy_(from);
}

python::StridedArray strided_array_of(const Tensor& tensor) {
  python::StridedArray array{
      static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.itemsize(), {}};
  for (std::int64_t index = 0; index < tensor.dim(); ++index) {
    array.dimensions.push_back({static_cast<std::size_t>(tensor.size(index)),
                                tensor.stride(index) * tensor.element_size()});
  }
  return array;
}

/// The address range of `tensor`. Rejects a tensor whose elements are not all in memory.
AddressRange checked_range(const Tensor& tensor) {
  if (tensor.layout() != c10::kStrided || tensor.is_nested()) {
    reject(
        "a tensor is not dense; only all_reduce takes sparse tensors, and only in the COO layout");
  }
  if (tensor.numel() == 0) {
    return {};
  }
  if (!tensor.has_storage() || tensor.storage().data() == nullptr) {
    reject(
        "a tensor has no memory: it is a meta, fake or wrapper tensor, or its storage was freed");
  }
  const auto first = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
  const AddressRange range = tensor.is_contiguous() ? AddressRange{first, first + tensor.nbytes()}
                                                    : strided_array_of(tensor).address_range();
  const std::size_t needed = range.end - reinterpret_cast<std::uintptr_t>(tensor.storage().data());
  if (needed > tensor.storage().nbytes()) {
    reject("a tensor needs ", needed, " bytes of storage, but its storage has ",
           tensor.storage().nbytes());
  }
  return range;
}

}  // namespace

// Neither way needs CUDA's headers.
CudaStream current_stream(c10::Device device) {
#if ANTIPHON_TORCH_VERSION >= 216
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  return static_cast<CudaStream>(cuda.getStreamNativeHandle(cuda.getStream(device)));
#else
  static auto* const get = reinterpret_cast<std::int32_t (*)(std::int32_t, CudaStream*)>(dlsym(
      dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
  CudaStream stream = nullptr;
  if (get == nullptr || get(device.index(), &stream) != 0) {
    throw Error(ErrorCode::unsupported, "", "torch does not give its current CUDA stream");
  }
  return stream;
#endif
}

bool is_cuda_initialized() {
  static std::atomic<bool> is_initialized = false;
  if (!is_initialized) {
    const pybind11::gil_scoped_acquire acquired;
    is_initialized = pybind11::module_::import("torch.cuda").attr("is_initialized")().cast<bool>();
  }
  return is_initialized;
}

Buffer buffer_of(const Tensor& tensor) {
  const auto count = static_cast<std::size_t>(tensor.numel());
  const ElementType type = type_of(tensor.scalar_type());
  if (tensor.is_cuda()) {
    return {tensor.data_ptr(),
            count,
            type,
            {DeviceType::cuda, tensor.get_device()},
            {current_stream(tensor.device())}};
  }
  if (!tensor.is_cpu()) {
    reject("a tensor is on ", tensor.device(), ", which is neither the CPU nor a CUDA device");
  }
  return {tensor.data_ptr(), count, type};
}

Buffer TensorArguments::add(const Tensor& tensor, bool is_written) {
  const AddressRange range = checked_range(tensor);
  Tensor copy;
  if (!tensor.is_contiguous() || tensor.is_conj() || tensor.is_neg()) {
    if (is_written && at::has_internal_overlap(tensor) == at::MemOverlap::Yes) {
      reject("an output is an expanded tensor, whose elements share memory; clone it first");
    }
    copy = at::empty_like(tensor.detach(), {}, c10::MemoryFormat::Contiguous);
  }
  const Buffer buffer = buffer_of(copy.defined() ? copy : tensor);
  const bool is_copied = copy.defined();
  append({tensor, std::move(copy), tensor.storage(), range, is_written, is_copied});
  return buffer;
}

void TensorArguments::append(Argument argument) {
  if (arguments_.empty()) {
    device_ = argument.tensor.device();
  }
  arguments_.push_back(std::move(argument));
}

// A sparse tensor gets new memory when it is written, so the tensor's address stands for its data.
void TensorArguments::write_sparse(const Tensor& tensor) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.unsafeGetTensorImpl());
  append({tensor, {}, {}, {address, address + 1}, true});
}

std::vector<Buffer> TensorArguments::add(const TensorList& tensors, bool are_written) {
  std::vector<Buffer> buffers(tensors.size());
  std::ranges::transform(tensors, buffers.begin(),
                         [&](const Tensor& each) { return add(each, are_written); });
  return buffers;
}

ReduceOp TensorArguments::op(const c10d::ReduceOp& op) {
  // A mean, converted back to bool, is true if any input is. Lightning relies on that.
  const auto is_bool = [](const Argument& each) { return each.tensor.scalar_type() == c10::kBool; };
  if (op.op_ == c10d::ReduceOp::AVG && std::ranges::all_of(arguments_, is_bool)) {
    return ReduceOp::MAX;
  }
  const auto* const supplement =
      dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM || supplement == nullptr) {
    return static_cast<RedOpType>(op.op_);
  }
  if (supplement->tensor_factor.defined()) {
    return ReduceOp::premul_sum(read(supplement->tensor_factor));
  }
  // Torch has converted the number to a double, in which 2^53 + 1 is the same as 2^53.
  const auto is_integer = [](const Argument& each) {
    return c10::isIntegralType(each.tensor.scalar_type(), /*includeBool=*/false);
  };
  if (std::abs(supplement->double_factor) >= 0x1p53 &&
      std::ranges::any_of(arguments_, is_integer)) {
    reject(
        "a PREMUL_SUM factor for integers must be below 2**53 in magnitude, since torch rounds "
        "larger numbers");
  }
  return ReduceOp::premul_sum(supplement->double_factor);
}

bool TensorArguments::has_copies() const noexcept {
  return std::ranges::any_of(arguments_, &Argument::is_copied);
}

bool TensorArguments::has_copies_to_write_back() const noexcept {
  return std::ranges::any_of(
      arguments_, [](const Argument& each) { return each.is_written && each.is_copied; });
}

bool TensorArguments::conflicts_with(const TensorArguments& other, bool is_exact) const {
  return std::ranges::any_of(arguments_, [&](const Argument& own) {
    return std::ranges::any_of(other.arguments_, [&](const Argument& theirs) {
      if ((!own.is_written && !theirs.is_written) || !own.range.intersects(theirs.range)) {
        return false;
      }
      const std::scoped_lock lock(release_mutex);
      return own.tensor.defined() && theirs.tensor.defined() &&
             (!is_exact || strided_array_of(own.tensor).overlaps(strided_array_of(theirs.tensor)));
    });
  });
}

void TensorArguments::fill_copies() const {
  for (const Argument& argument : arguments_) {
    if (argument.copy.defined()) {
      enqueue_copy(argument.copy, argument.tensor);
    }
  }
}

void TensorArguments::release(bool is_message) {
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  for (Argument& argument : arguments_) {
    Argument released;  // Destroyed after the lock, since freeing a tensor can take the GIL.
    std::unique_lock lock(release_mutex);
    std::swap(released.tensor, argument.tensor);
    std::swap(released.copy, argument.copy);
    std::swap(released.storage, argument.storage);
    lock.unlock();
    const c10::Storage& used = released.copy.defined() ? released.copy.storage() : released.storage;
    if (used && used.device() == device_ && (is_message || released.copy.defined())) {
      cuda.recordDataPtrOnStream(used.data_ptr(), cuda.getStream(device_));
    }
  }
}

void TensorArguments::copy_back(bool are_captured) const {
  for (const Argument& argument : arguments_) {
    if (argument.is_written && argument.is_copied) {
      (are_captured ? enqueue_copy : assign)(argument.tensor, argument.copy);
    }
  }
}

void synchronize_stream(c10::Device device) {
  if (device.is_cuda()) {
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    cuda.synchronizeStream(cuda.getStream(device.has_index() ? device : cuda.getDevice()));
  }
}

void assign(const Tensor& to, const Tensor& from) {
  enqueue_copy(to, from);
  synchronize_stream(to.device());
}

}  // namespace antiphon::torch_backend
