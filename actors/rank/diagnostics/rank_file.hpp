#pragma once

#include "runtime/system/posix.hpp"

#include <chrono>
#include <string>
#include <string_view>

namespace antiphon {

/// A file in which one rank writes diagnostics.
struct RankFile {
  /// Makes `directory`, and creates `PREFIX-RANK-N.json` in it. N is the first free number, so no
  /// other runtime's file is replaced. Throws an `Error` that names `setting`.
  static RankFile create(const std::string& directory, std::string_view prefix, int rank,
                         std::string_view setting);

  std::string path;
  Descriptor descriptor;
};

/// Add this to a `TimePoint` to get the wall clock's time, by which several hosts' files line up.
[[nodiscard]] inline std::chrono::nanoseconds wall_clock_offset() noexcept {
  return std::chrono::system_clock::now().time_since_epoch() -
         std::chrono::steady_clock::now().time_since_epoch();
}

}  // namespace antiphon
