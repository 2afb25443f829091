#pragma once

#include <optional>
#include <string>
#include <string_view>

// IP addresses are text here, so that few files need Asio.

namespace antiphon {

struct SocketAddress {
  std::string address;
  int port = 0;
};

/// "10.0.0.1:80", or "[::1]:80"
[[nodiscard]] std::string to_string(const SocketAddress& endpoint);

/// `text` in the usual form, if it is an address and not a name. It may be in brackets.
[[nodiscard]] std::optional<std::string> parse_address(const std::string& text);
/// Whether it has the form of a host name. A mistyped IPv4 address has not.
[[nodiscard]] bool is_host_name(std::string_view text) noexcept;
[[nodiscard]] bool is_loopback(const std::string& address);
/// Whether it belongs to this host.
[[nodiscard]] bool is_local(const std::string& address);

/// "lo (127.0.0.1), eth0 (10.0.0.1)". Throws `Error`.
[[nodiscard]] std::string describe_local_addresses();
/// The address of an interface of this host, IPv4 if it has one; or one of its addresses, checked.
/// Throws `Error`.
[[nodiscard]] std::string address_of_interface(const std::string& name);
/// That of a default route's interface, else of the first other interface. A link-local address
/// is the last choice. Throws `Error`.
[[nodiscard]] std::string default_address();

}  // namespace antiphon
