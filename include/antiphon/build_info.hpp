#pragma once

#include <antiphon/export.hpp>

#include <string>
#include <utility>
#include <vector>

namespace antiphon {

/// What this build of the library can do, as names and values for people to read: its version,
/// transports, the instructions that its kernels use here, and what it was built with.
[[nodiscard]] ANTIPHON_API std::vector<std::pair<std::string, std::string>> build_info();

}  // namespace antiphon
