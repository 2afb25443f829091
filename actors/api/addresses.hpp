#pragma once

#include "actors/api/arguments.hpp"
#include "runtime/system/text.hpp"
#include "transport/tcp/address.hpp"

#include <string_view>

// Checks of the "host:port" arguments that callers pass. Each throws an `Error` with `name`.
namespace antiphon {

/// An address to listen at. Its host may be empty, and its port 0.
inline SocketAddress checked_address(const char* name, std::string_view text) {
  const auto address = split_host_and_port(text);
  if (!address || !(address->address.empty() || is_host_name(address->address) ||
                    parse_address(address->address))) {
    refuse_argument(R"({} is "{}"; expected a host and a port, as in node1:7000 or [::1]:7000)",
                    name, escaped(text));
  }
  return {parse_address(address->address).value_or(address->address), address->port};
}

/// An address to connect to.
inline SocketAddress checked_remote_address(const char* name, std::string_view text) {
  SocketAddress address = checked_address(name, text);
  if (address.address.empty() || address.port == 0) {
    refuse_argument(R"({} "{}" needs a host, and a port above 0)", name, escaped(text));
  }
  return address;
}

}  // namespace antiphon
