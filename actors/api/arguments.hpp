#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/reduce_op.hpp>

#include "actors/operations/operation.hpp"

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

// Checks of what callers pass. Each throws an `Error` that names the argument.

namespace antiphon {

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void refuse_argument(fmt::format_string<Arguments...> format,
                                                            Arguments&&... arguments) {
  throw failure(ErrorCode::invalid_argument,
                fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Calls `function`, and puts the name of `operation` on what it throws.
template <class Function>
auto named(const char* operation, Function function) {
  try {
    return function();
  } catch (const Error& error) {
    throw Error(error.code(), operation, error.reason(), error.ranks());
  }
}

void check_rank(std::string_view name, int rank, int size);
[[gnu::noinline]] void check_buffer(std::string_view name, const ConstBuffer& buffer);
/// Whether `buffer` is a contiguous array in host memory, and passes `check_buffer`.
inline bool is_plain_array(const ConstBuffer& buffer) noexcept {
  std::ptrdiff_t bytes = 0;
  return buffer.data() != nullptr && buffer.stride() == 1 && buffer.width() == 1 &&
         !is_on_gpu(buffer) &&
         !__builtin_mul_overflow(buffer.count(), buffer.type().size(), &bytes) && bytes > 0;
}

/// `add_buffer` for a buffer that is no plain array.
[[gnu::noinline]] void add_other_buffer(Operation& operation, std::string_view name,
                                        const ConstBuffer& buffer);

/// Checks a buffer that `operation` will use. If it is on a GPU, the operation will wait for its
/// stream. `name` is a literal.
inline void add_buffer(Operation& operation, std::string_view name, const ConstBuffer& buffer) {
  if (!is_plain_array(buffer)) {
    add_other_buffer(operation, name, buffer);
  }
}

inline void add_buffer(CollectiveOperation& collective, std::string_view name,
                       const ConstBuffer& buffer) {
  add_buffer(static_cast<Operation&>(collective), name, buffer);
  if (!is_on_gpu(buffer) && buffer.count() > 0) {
    collective.host_argument = name;
  }
}

/// Checks that the buffers that have been added are all on a GPU, or none.
void check_one_device(const CollectiveOperation& collective);
void check_reduction(const ReduceOp& op, ElementType type);
/// Sets `peers` to the peer ids of `from`: a set sorted, without repeats, and without `no_rank`.
/// Returns false if `from` has only `no_rank`.
[[nodiscard]] bool find_sources(const SourceFilter& from, const Members& members,
                                SourceFilter& peers);

}  // namespace antiphon
