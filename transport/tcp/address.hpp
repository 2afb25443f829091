#pragma once

#include <optional>
#include <string>

// IP addresses are text here, so that few files need Asio.

namespace antiphon {

struct Endpoint {
  std::string address;
  int port = 0;
};

/// "10.0.0.1:80", or "[::1]:80"
[[nodiscard]] std::string to_string(const Endpoint& endpoint);

/// `text` in the usual form, if it is an address and not a name. It may be in brackets.
[[nodiscard]] std::optional<std::string> parse_address(const std::string& text);
[[nodiscard]] bool is_loopback(const std::string& address);
/// Whether it belongs to this host.
[[nodiscard]] bool is_local(const std::string& address);

/// The address of an interface of this host, IPv4 if it has one; or one of its addresses, checked.
/// Throws `Error`.
[[nodiscard]] std::string address_of_interface(const std::string& name);
/// That of the default route's interface, else of the first that leads anywhere. Throws `Error`.
[[nodiscard]] std::string default_address();

}  // namespace antiphon
