// The public kernels: each checks its arguments, and calls the `HookKernels` of their device.

#include <antiphon/error.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/span_of.hpp>

#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/gpu_kernels.hpp"
#include "runtime/kernels/gpu_registry.hpp"
#include "runtime/kernels/number.hpp"
#include "runtime/kernels/shape.hpp"

#include <fmt/format.h>

#include <limits>

namespace antiphon {
namespace {

/// Returns why `buffer` is not a plain array, or null if it is one.
const char* array_problem(const ConstBuffer& buffer) noexcept {
  if (buffer.data() == nullptr && buffer.count() > 0) {
    return "is null";
  }
  return buffer.contiguous() ? nullptr : "is strided";
}

const char* pair_problem(const ConstBuffer& first, const ConstBuffer& second,
                         bool needs_same_type) {
  const bool is_in_place = first.data() == second.data() && first.type() == second.type();
  return first.count() != second.count()                              ? "differ in count"
         : needs_same_type && first.type() != second.type()           ? "differ in type"
         : first.device() != second.device()                          ? "are on different devices"
         : !is_in_place && overlap(bytes_of(first), bytes_of(second)) ? "overlap"
                                                                      : nullptr;
}

void check_pair(const char* kernel, const ConstBuffer& first, const ConstBuffer& second,
                bool needs_same_type) {
  if (const char* const problem = pair_problem(first, second, needs_same_type)) {
    throw Error(
        ErrorCode::invalid_argument, kernel,
        fmt::format("its buffers, {} and {}, {}", shape_text(first), shape_text(second), problem));
  }
}

/// Runs `kernel`, which is enqueued on the stream of `written`, and orders it with the work on the
/// stream of `read` too.
template <class Kernel>
void on_both_streams(const Buffer& written, const ConstBuffer& read, Kernel kernel) {
  if (!is_on_gpu(written) || written.stream() == read.stream()) {
    kernel();
    return;
  }
  Gpu& gpu = gpu_at(written.device());
  gpu.order_after(written.stream(), read.stream());
  kernel();
  gpu.order_after(read.stream(), written.stream());
}

}  // namespace

const HookKernels& kernels_for(const ConstBuffer& buffer) {
  return is_on_gpu(buffer) ? gpu_at(buffer.device()).kernels() : host_kernels();
}

void check_floats(const char* operation, std::string_view label, const ConstBuffer& buffer) {
  const char* problem =
      is_floating(buffer.type()) ? array_problem(buffer) : "is not of f16, bf16, f32 or f64";
  if (problem == nullptr && address_of(bytes_of(buffer)) % buffer.type().size() != 0) {
    problem = "is not aligned for its type";
  }
  if (problem != nullptr) {
    throw Error(ErrorCode::invalid_argument, operation,
                fmt::format("{}, {}, {}", label, shape_text(buffer), problem));
  }
  if (is_on_gpu(buffer)) {
    checked_gpu_of(operation, label, buffer);
  }
}

void detail::check_span(const ConstBuffer& buffer, ElementType type) {
  const char* const problem = is_on_gpu(buffer) ? "is not in host memory" : array_problem(buffer);
  if (problem != nullptr || buffer.type() != type) {
    throw Error(ErrorCode::invalid_argument, "span_of",
                fmt::format("the buffer, {}, {}", shape_text(buffer),
                            problem != nullptr ? problem : "is read as " + to_string(type)));
  }
}

void kernels::cast(const Buffer& output, const ConstBuffer& input, double factor) {
  check_floats("kernels::cast", "`output`", output);
  check_floats("kernels::cast", "`input`", input);
  check_pair("kernels::cast", output, input, /*needs_same_type=*/false);
  on_both_streams(output, input, [&] { kernels_for(output).cast(output, input, factor); });
}

void kernels::scale(const Buffer& data, double factor) {
  check_floats("kernels::scale", "`data`", data);
  kernels_for(data).cast(data, data, factor);
}

void kernels::add(const Buffer& sum, const ConstBuffer& term, double factor) {
  check_floats("kernels::add", "`sum`", sum);
  check_floats("kernels::add", "`term`", term);
  check_pair("kernels::add", sum, term, /*needs_same_type=*/true);
  on_both_streams(sum, term, [&] { kernels_for(sum).add(sum, term, factor); });
}

void kernels::zero(const Buffer& data) {
  check_floats("kernels::zero", "`data`", data);
  kernels_for(data).zero(data);
}

bool kernels::all_finite(const ConstBuffer& data) {
  check_floats("kernels::all_finite", "`data`", data);
  return kernels_for(data).max_magnitude_bits(data) <
         bits_of_real(data.type().data_type(), std::numeric_limits<double>::infinity());
}

bool kernels::all_zero(const ConstBuffer& data) {
  check_floats("kernels::all_zero", "`data`", data);
  return kernels_for(data).max_magnitude_bits(data) == 0;
}

}  // namespace antiphon
