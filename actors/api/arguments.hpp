#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/reduce_op.hpp>

#include "actors/operations/operation.hpp"

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

// Checks of what callers pass. Each throws an `Error` that names the argument.

namespace antiphon {

template <class... Arguments>
[[noreturn]] void refuse_argument(fmt::format_string<Arguments...> format,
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
void check_buffer(std::string_view name, const ConstBuffer& buffer);
/// Checks a buffer that `operation` will use. If it is on a GPU, the operation will follow its
/// stream. `name` is a literal.
void add_buffer(Operation& operation, std::string_view name, const ConstBuffer& buffer);
void add_buffer(CollectiveOperation& collective, std::string_view name, const ConstBuffer& buffer);
/// Checks that the buffers that it has admitted are all on a GPU, or none.
void check_one_device(const CollectiveOperation& collective);
void check_reduction(const ReduceOp& op, ElementType type);
/// Returns the peers of `from`: a set sorted, without repeats, and without `no_rank`. If that was
/// all that it had, returns nothing.
std::optional<SourceFilter> checked_sources(const SourceFilter& from, const Members& members);

}  // namespace antiphon
