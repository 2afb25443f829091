#include "actors/front/arguments.hpp"

#include "actors/kernels/kernel.hpp"
#include "actors/operation.hpp"
#include "runtime/bytes.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

template <class... Arguments>
[[noreturn]] void refuse_argument(fmt::format_string<Arguments...> format,
                                  Arguments&&... arguments) {
  throw failure(ErrorCode::invalid_argument,
                fmt::format(format, std::forward<Arguments>(arguments)...));
}

std::string shape_text(const ConstBuffer& buffer) {
  return to_string(Shape{buffer.count(), buffer.type()});
}

}  // namespace

void check_rank(std::string_view name, int rank, int size) {
  if (rank < 0 || rank >= size) {
    refuse_argument("`{}` is {}, but the group's ranks are 0 to {}", name, rank, size - 1);
  }
}

void check_buffer(std::string_view name, const ConstBuffer& buffer) {
  std::ptrdiff_t bytes = 0;
  if (buffer.type().size() == 0) {
    refuse_argument("`{}` has a type without a size; describe a struct by ElementType::of", name);
  }
  if (__builtin_mul_overflow(buffer.count(), buffer.type().size(), &bytes)) {
    refuse_argument("`{}` is {}, which is larger than any memory", name, shape_text(buffer));
  }
  if (buffer.data() == nullptr && buffer.count() > 0) {
    refuse_argument("`{}` is {} at a null address", name, shape_text(buffer));
  }
  if (buffer.device().type != DeviceType::cpu) {
    throw failure(ErrorCode::unsupported,
                  fmt::format("`{}` is on a CUDA device, and only host memory is supported", name));
  }
}

void check_output_and_input(const Buffer& output, const ConstBuffer& input) {
  if (ConstBuffer(output) == input) {
    check_buffer("data", output);
    return;
  }
  check_buffer("output", output);
  check_buffer("input", input);
  if (output.type() != input.type() || output.count() != input.count()) {
    refuse_argument("`output` is {}, but `input` is {}", shape_text(output), shape_text(input));
  }
  if (output.data() != input.data() && overlap(bytes_of(output), bytes_of(input))) {
    refuse_argument("`output` and `input` overlap without being the same buffer");
  }
}

void check_reduction(const ReduceOp& op, ElementType type) {
  if (op.op() > RedOpType::PREMUL_SUM) {
    refuse_argument("`op` is {}, which is no RedOpType", static_cast<int>(op.op()));
  }
  if (!is_defined(op.op(), type.data_type())) {
    refuse_argument("`op` is {}, which is not defined for {} data", to_string(op.op()),
                    to_string(type));
  }
  if (op == RedOpType::PREMUL_SUM && std::holds_alternative<std::monostate>(op.factor())) {
    refuse_argument("`op` is PREMUL_SUM without a factor; use ReduceOp::premul_sum(factor)");
  }
  if (const auto* factor = std::get_if<ConstBuffer>(&op.factor())) {
    check_buffer("factor", *factor);
    if (!holds_one_number(*factor)) {
      refuse_argument("`factor` is {}, not one real number", shape_text(*factor));
    }
  }
}

SourceFilter checked_sources(SourceFilter from, int size) {
  const auto ranks = from.ranks();
  if (!from.any() && ranks.empty()) {
    refuse_argument("`from` is an empty set of ranks");
  }
  for (const int rank : ranks) {
    check_rank("from", rank, size);
  }
  if (ranks.size() <= 1) {
    return from;
  }
  std::vector<int> sorted(ranks.begin(), ranks.end());
  std::ranges::sort(sorted);
  sorted.erase(std::ranges::unique(sorted).begin(), sorted.end());
  return sorted;
}

}  // namespace antiphon
