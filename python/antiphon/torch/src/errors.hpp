#pragma once

#include <antiphon/error.hpp>

#include <exception>
#include <string>
#include <string_view>
#include <vector>

// The text of the errors that a torch program sees.

namespace antiphon::torch_backend {

/// How errors name a process group.
struct GroupName {
  std::string description;  ///< torch's `group_desc`, or else its `group_name`.
  /// The global rank of each member. Empty if the group's own ranks are the global ones.
  std::vector<int> global_ranks;
};

/// Gives the group, the operation, the cause and advice. `operation` is the profiler's title, such
/// as "antiphon:all_reduce".
std::string error_text(const GroupName& group, std::string_view operation, const Error& error);
/// A `DistBackendError` with that text.
std::exception_ptr as_torch_error(const GroupName& group, std::string_view operation,
                                  const Error& error);

}  // namespace antiphon::torch_backend
