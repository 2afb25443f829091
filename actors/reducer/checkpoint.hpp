#pragma once

#include <antiphon/grad_bucket.hpp>

#include "runtime/bytes.hpp"

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// The saved form of a reducer's state. docs/gradients.md has its bytes.

namespace antiphon {

/// `owner` has a line for each thing that a reducer must share with the one that saved. A state may
/// be null.
std::vector<std::byte> save_checkpoint(std::string owner, std::uint64_t steps,
                                       std::span<HookState* const> states);

/// Fills `states`, and returns the steps. Throws `ErrorCode::invalid_argument`.
std::uint64_t load_checkpoint(Bytes saved, const std::string& owner,
                              std::span<HookState* const> states);

}  // namespace antiphon
