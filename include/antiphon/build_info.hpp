#pragma once

#include <antiphon/export.hpp>

#include <string>
#include <utility>
#include <vector>

namespace antiphon {

/// Describes this build of the library, as names and values for people to read: the version, the
/// transports, the instruction set that the kernels use on this machine, and the dependencies.
[[nodiscard]] ANTIPHON_API std::vector<std::pair<std::string, std::string>> build_info();

}  // namespace antiphon
