#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>

#include <functional>

/// @file
/// Buffers on CUDA devices, which every operation takes. This needs none of CUDA's headers.

// NOLINTBEGIN(readability-identifier-naming, *-reserved-identifier): CUDA's names
struct CUstream_st;
struct __half;
struct __nv_bfloat16;
// NOLINTEND(readability-identifier-naming, *-reserved-identifier)

namespace antiphon {

/// `cudaStream_t`
using CudaStream = CUstream_st*;

namespace detail {

ANTIPHON_API Device cuda_device_of(const void* address) noexcept;
/// If the operation fails after the stream has been ordered, `on_late_failure` is called before
/// this rank aborts the communicator. If the kernel has already ended, the stream may have
/// continued. It runs on the loop, so it must neither block nor throw.
ANTIPHON_API Future<void> order_after(Stream stream, const std::shared_ptr<State>& awaited,
                                      std::function<void(const Error&)> on_late_failure = {});

template <class T>
ElementType cuda_type_of() noexcept {
  if constexpr (std::same_as<T, __half>) {
    return DataType::f16;
  } else if constexpr (std::same_as<T, __nv_bfloat16>) {
    return DataType::bf16;
  } else {
    return ElementType::of<T>();
  }
}

}  // namespace detail

/// How many GPUs this process can use: none without a driver, or in a build without CUDA.
[[nodiscard]] ANTIPHON_API int cuda_device_count() noexcept;

/// A non-owning view of `count` elements of `type` at a device pointer. An operation on the buffer
/// begins after the work that is queued on `stream` at the call. Its future completes when the data
/// is ready for any stream.
///
/// If `stream` is being captured, a collective becomes part of the CUDA graph. The call then blocks
/// until all ranks have made it, and its future says only whether the capture has succeeded.
///
/// The buffer's device is that of the pointer. For managed or pinned memory it is the thread's
/// current device. With a bad pointer or without a driver, the operation fails, and not this call.
///
/// The buffers of one collective on one rank are all on one GPU, or all on the host. A message may
/// go between a GPU and the host. A small send from a GPU waits for its stream, and later sends to
/// that rank on the same group or key wait behind it.
template <class Void>
  requires std::is_void_v<Void>
[[nodiscard]] BasicBuffer<Void> cuda_buffer(Void* data, std::size_t count, ElementType type,
                                            CudaStream stream = nullptr) noexcept {
  return {data, count, type, detail::cuda_device_of(data), {stream}};
}

/// The same for a `T` that a host buffer can hold, or `__half` or `__nv_bfloat16`.
template <class T>
  requires(!std::is_void_v<T>)
[[nodiscard]] auto cuda_buffer(T* data, std::size_t count, CudaStream stream = nullptr) noexcept {
  using Void = std::conditional_t<std::is_const_v<T>, const void, void>;
  return cuda_buffer<Void>(data, count, detail::cuda_type_of<std::remove_const_t<T>>(), stream);
}

/// The stream of a buffer or a bucket, for CUDA's calls.
[[nodiscard]] inline CudaStream cuda_stream(Stream stream) noexcept {
  return static_cast<CudaStream>(stream.handle);
}

/// Orders `stream` after `operation`. Work that is queued on `stream` after the returned future has
/// succeeded begins only when the operation has finished with its buffers.
///
/// If NCCL runs the operation, the returned future succeeds at the launch, without waiting for the
/// transfer or for earlier work on the GPU. **The operation can still fail.** The stream then
/// continues with unspecified outputs, and only `operation` reports the failure. For any other
/// `operation`, including a chain, the returned future completes with the result of `operation`.
///
/// Cancelling the returned future cancels `operation`. `cudaStreamPerThread` is rejected, since it
/// refers to a different stream on each thread.
template <class T>
Future<void> order_after(CudaStream stream, const Future<T>& operation) {
  return detail::order_after({stream}, detail::Access::state(operation));
}

}  // namespace antiphon
