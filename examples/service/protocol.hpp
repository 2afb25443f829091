#pragma once

#include <antiphon/rpc.hpp>

#include <string_view>

namespace service {

/// Takes a `Job`, and replies with the number of primes below its limit, as an `int`.
constexpr antiphon::rpc::Method count_primes{1};
/// Ends the service, once the calls in flight have been answered.
constexpr antiphon::rpc::Method stop{2};

struct Job {
  int limit = 0;
  int delay_ms = 0;  ///< How long the last rank waits first, to imitate a slow rank.
};

inline bool is_port(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace service
