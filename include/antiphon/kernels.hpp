#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>

/// Vectorised arithmetic on host or GPU buffers, for hooks.
///
/// A buffer is contiguous, and holds f16, bf16, f32 or f64. The two buffers of a call have the same
/// count and device, and are either the same memory of the same type, or do not overlap. Anything
/// else throws `ErrorCode::invalid_argument`. On the host, a call is complete on return, and
/// allocates nothing. On a GPU, a call is enqueued on the streams of its buffers, and only
/// `all_finite` and `all_zero` wait for the GPU.
///
/// Arithmetic is in f32, or in f64 if a buffer holds f64, and rounds to nearest even. A cast from
/// f64 to 16 bits rounds to f32 first. The result's bits are the same on every CPU and GPU, and in
/// every floating-point mode.
namespace antiphon::kernels {

/// `output = factor * input`, in the type of `output`. Values that overflow become infinite.
ANTIPHON_API void cast(const Buffer& output, const ConstBuffer& input, double factor = 1);
/// `data *= factor`
ANTIPHON_API void scale(const Buffer& data, double factor);
/// `sum += factor * term`, for two buffers of the same type.
ANTIPHON_API void add(const Buffer& sum, const ConstBuffer& term, double factor = 1);
ANTIPHON_API void zero(const Buffer& data);
/// Whether no element is infinite or NaN.
[[nodiscard]] ANTIPHON_API bool all_finite(const ConstBuffer& data);
[[nodiscard]] ANTIPHON_API bool all_zero(const ConstBuffer& data);

}  // namespace antiphon::kernels
