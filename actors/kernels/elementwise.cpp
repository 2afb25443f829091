#include "actors/kernels/elementwise.hpp"

#include <antiphon/error.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/span_of.hpp>

#include "actors/kernels/float_mode.hpp"
#include "actors/signature.hpp"
#include "runtime/bytes.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

/// What keeps the host from reading `buffer` as an array, if anything.
const char* obstacle_to_reading(const ConstBuffer& buffer) noexcept {
  if (buffer.device().type != DeviceType::cpu) {
    return "is not in host memory";
  }
  if (buffer.data() == nullptr && buffer.count() > 0) {
    return "is null";
  }
  return buffer.contiguous() ? nullptr : "is strided";
}

std::string shape_of(const ConstBuffer& buffer) {
  return to_string(Shape{buffer.count(), buffer.type()});
}

void check_operand(const char* kernel, const char* name, const ConstBuffer& buffer) {
  const char* problem =
      is_floating(buffer.type()) ? obstacle_to_reading(buffer) : "is not of f16, bf16, f32 or f64";
  if (problem == nullptr && address_of(bytes_of(buffer)) % buffer.type().size() != 0) {
    problem = "is not aligned for its type";
  }
  if (problem != nullptr) {
    throw Error(ErrorCode::invalid_argument, kernel,
                fmt::format("`{}`, {}, {}", name, shape_of(buffer), problem));
  }
}

void check_pair(const char* kernel, const ConstBuffer& first, const ConstBuffer& second,
                bool one_type) {
  const bool is_in_place = first.data() == second.data() && first.type() == second.type();
  const char* const problem = first.count() != second.count()             ? "differ in count"
                              : one_type && first.type() != second.type() ? "differ in type"
                              : !is_in_place && overlap(bytes_of(first), bytes_of(second))
                                  ? "overlap"
                                  : nullptr;
  if (problem != nullptr) {
    throw Error(
        ErrorCode::invalid_argument, kernel,
        fmt::format("its buffers, {} and {}, {}", shape_of(first), shape_of(second), problem));
  }
}

}  // namespace

void detail::check_span(const ConstBuffer& buffer, ElementType type) {
  if (const char* const obstacle = obstacle_to_reading(buffer);
      obstacle != nullptr || buffer.type() != type) {
    throw Error(ErrorCode::invalid_argument, "span_of",
                fmt::format("the buffer, {}, {}", shape_of(buffer),
                            obstacle != nullptr ? obstacle : "is read as " + to_string(type)));
  }
}

void kernels::cast(const Buffer& output, const ConstBuffer& input, double factor) {
  check_operand("kernels::cast", "output", output);
  check_operand("kernels::cast", "input", input);
  check_pair("kernels::cast", output, input, /*one_type=*/false);
  const DefaultFloatMode mode;
  cpu_elementwise_kernels().cast(output, input, factor);
}

void kernels::scale(const Buffer& data, double factor) {
  check_operand("kernels::scale", "data", data);
  const DefaultFloatMode mode;
  cpu_elementwise_kernels().cast(data, data, factor);
}

void kernels::add(const Buffer& sum, const ConstBuffer& term, double factor) {
  check_operand("kernels::add", "sum", sum);
  check_operand("kernels::add", "term", term);
  check_pair("kernels::add", sum, term, /*one_type=*/true);
  const DefaultFloatMode mode;
  cpu_elementwise_kernels().add(sum, term, factor);
}

void kernels::zero(const Buffer& data) {
  check_operand("kernels::zero", "data", data);
  std::ranges::fill(bytes_of(data), std::byte{0});
}

bool kernels::all_finite(const ConstBuffer& data) {
  check_operand("kernels::all_finite", "data", data);
  return cpu_elementwise_kernels().greatest_bits(data) < bits_of_infinity(data.type().data_type());
}

bool kernels::all_zero(const ConstBuffer& data) {
  check_operand("kernels::all_zero", "data", data);
  return cpu_elementwise_kernels().greatest_bits(data) == 0;
}

}  // namespace antiphon
