#pragma once

#include <antiphon/rpc/request.hpp>

#include <fmt/format.h>

#include <string>

// The parts of a call's errors that name its method. A parameter server's worker looks for these,
// and rewords them for users, who have never seen its methods.

namespace antiphon {

inline std::string of_method(rpc::Method method) {
  return fmt::format(" of method {}", method.value);
}

inline std::string no_handler_for(rpc::Method method) {
  return fmt::format("the server has no handler for method {}", method.value);
}

}  // namespace antiphon
