#include "python/src/warnings.hpp"

#include <fmt/core.h>

#include <unistd.h>

#include <cstdio>
#include <map>

namespace antiphon::python {
namespace {

struct LoggingRank {
  int rank = 0;
  pid_t process = 0;  ///< A forked child leaves its parent's failures to the parent.
};

/// For each runtime that logs warnings. Never destroyed.
std::map<const detail::Host*, LoggingRank>& logging_ranks() {
  static auto& ranks = *new std::map<const detail::Host*, LoggingRank>;
  return ranks;
}

}  // namespace

std::shared_ptr<detail::Host> host_of(const Group& group) {
  return detail::Access::state(group.send(ConstBuffer(), no_rank))->host();
}

void enable_warnings(const Group& world, bool is_enabled) {
  // A future that has no runtime follows the latest one.
  for (const auto& host : {host_of(world), std::shared_ptr<detail::Host>()}) {
    if (is_enabled) {
      logging_ranks()[host.get()] = {world.rank(), getpid()};
    } else {
      logging_ranks().erase(host.get());
    }
  }
}

bool deserves_warning(const Error& error) {
  const std::string& operation = error.operation();
  const bool only_listens = operation.starts_with("recv") || operation == "probe" ||
                            operation == "discard" || operation == "next_lost_rank";
  switch (error.code()) {
    case ErrorCode::cancelled: return false;
    case ErrorCode::shutdown: return operation == "send";  // Its message was not delivered.
    case ErrorCode::peer_left: return !only_listens;
    case ErrorCode::exception:  // A hook in Python passes on its own exception as text.
      return !error.reason().starts_with("ShutdownError: ") &&
             !error.reason().starts_with("CancelledError: ");
    default: return true;
  }
}

void warn_of_unseen_failure(const detail::Host* runtime, std::string_view failure) {
  const auto found = logging_ranks().find(runtime);
  if (found == logging_ranks().end() || found->second.process != getpid()) {
    return;
  }
  std::string line =
      fmt::format("antiphon: rank {}: warning: a future failed, and nobody took its result: ",
                  found->second.rank);
  for (const char letter : failure) {
    const auto code = static_cast<unsigned char>(letter);
    line += code < ' ' || code == 0x7F ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  static_cast<void>(std::fputs((line + '\n').c_str(), stderr));
}

}  // namespace antiphon::python
