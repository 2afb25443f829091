#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/reduce_op.hpp>

#include <string_view>

// Checks of what callers pass. Each throws an `Error` that names the argument.

namespace antiphon {

void check_rank(std::string_view name, int rank, int size);
void check_buffer(std::string_view name, const ConstBuffer& buffer);
/// The two must be alike, and be the same memory or share none.
void check_output_and_input(const Buffer& output, const ConstBuffer& input);
void check_reduction(const ReduceOp& op, ElementType type);
/// Returns `from` with a set sorted, and without repeats.
SourceFilter checked_sources(SourceFilter from, int size);

}  // namespace antiphon
