#include "actors/api/arguments.hpp"

#include "actors/api/runtime_state.hpp"
#include "runtime/kernels/gpu_registry.hpp"
#include "runtime/kernels/kernel.hpp"

#include <algorithm>

namespace antiphon {

void check_rank(std::string_view name, int rank, int size) {
  if (rank < 0 || rank >= size) {
    refuse_argument("`{}` is {}, but the group's ranks are 0 to {}", name,
                    rank == no_rank ? "no_rank" : std::to_string(rank), size - 1);
  }
}

void check_buffer(std::string_view name, const ConstBuffer& buffer) {
  std::ptrdiff_t bytes = 0;
  if (buffer.type().size() == 0) {
    refuse_argument("`{}` has an element type of size 0; for a struct, use ElementType::of", name);
  }
  if (__builtin_mul_overflow(buffer.count(), buffer.type().size(), &bytes)) {
    refuse_argument("`{}` is {}, which is larger than any memory", name, shape_text(buffer));
  }
  if (buffer.width() == 0 || buffer.stride() < buffer.width()) {
    refuse_argument("`{}` has rows of {} elements, but a stride of only {}", name, buffer.width(),
                    buffer.stride());
  }
  if (!buffer.contiguous() &&
      (__builtin_mul_overflow((buffer.count() / buffer.width()) + 1, buffer.stride(), &bytes) ||
       __builtin_mul_overflow(bytes, buffer.type().size(), &bytes))) {
    refuse_argument("`{}` has the stride {}, which is larger than any memory", name,
                    buffer.stride());
  }
  if (buffer.data() == nullptr && buffer.count() > 0) {
    refuse_argument("`{}` is {} at a null address", name, shape_text(buffer));
  }
  if (is_on_gpu(buffer)) {
    checked_gpu_of("", fmt::format("`{}`", name), buffer);
  }
}

void add_other_buffer(Operation& operation, std::string_view name, const ConstBuffer& buffer) {
  check_buffer(name, buffer);
  if (!is_on_gpu(buffer)) {
    return;
  }
  if (!operation.gpu) {
    operation.gpu = std::make_unique<GpuCall>(gpu_at(buffer.device()), name,
                                              detail::runtime_of(operation).nccl());
  } else if (const Device first = operation.gpu->gpu().device(); first != buffer.device()) {
    refuse_argument("`{}` has a buffer on {}, but `{}` has one on {}; an operation uses one GPU",
                    operation.gpu->argument(), device_text(first), name,
                    device_text(buffer.device()));
  }
  try {
    operation.gpu->add_input_stream(buffer.stream(), operation.kind == OperationKind::collective);
  } catch (const Error& error) {
    throw failure(error.code(), fmt::format("for the stream of `{}`, {}", name, error.reason()));
  }
}

void check_one_device(const CollectiveOperation& collective) {
  if (collective.gpu && !collective.host_argument.empty()) {
    refuse_argument("`{}` has a buffer on {}, but `{}` has one in host memory",
                    collective.gpu->argument(), device_text(collective.gpu->gpu().device()),
                    collective.host_argument);
  }
}

void check_reduction(const ReduceOp& op, ElementType type) {
  if (op == RedOpType::CUSTOM) {
    if (!op.custom_reduction()) {
      refuse_argument("`op` is CUSTOM without a function; use ReduceOp::custom<T>(function)");
    }
    if (op.custom_reduction()->type != type) {
      refuse_argument("`op` is a custom reduction of {}, but the data is {}",
                      to_string(op.custom_reduction()->type), to_string(type));
    }
    return;
  }
  if (op.op() > RedOpType::PREMUL_SUM) {
    refuse_argument("`op` is {}, which is not a RedOpType", static_cast<int>(op.op()));
  }
  if (!is_defined(op.op(), type.data_type())) {
    refuse_argument("`op` is {}, which is not defined for {} data{}", to_string(op.op()),
                    to_string(type),
                    type.data_type() == DataType::opaque ? "; see ReduceOp::custom" : "");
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

bool find_sources(const SourceFilter& from, const Members& members, SourceFilter& peers) {
  if (from.any()) {
    peers = any_source;
    return true;
  }
  if (from.ranks().empty()) {
    refuse_argument("`from` is an empty set of ranks");
  }
  std::vector<int> set;
  for (const int rank : from.ranks()) {
    if (rank != no_rank) {
      check_rank("from", rank, members.size());
      if (from.ranks().size() == 1) {
        peers = members.peer(rank);  // The usual case, which needs no vector.
        return true;
      }
      set.push_back(members.peer(rank));
    }
  }
  std::ranges::sort(set);
  set.erase(std::ranges::unique(set).begin(), set.end());
  peers = std::move(set);
  return !peers.ranks().empty();
}

}  // namespace antiphon
