#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// IP addresses are strings here, so that few files need Asio's headers.

namespace antiphon {

struct SocketAddress {
  std::string address;
  int port = 0;
};

/// "10.0.0.1:80", or "[::1]:80"
[[nodiscard]] std::string to_string(const SocketAddress& endpoint);

/// Splits "host:port" or "[IPv6 address]:port". The host may be empty, and is not checked. Nothing
/// if `text` has another form.
[[nodiscard]] std::optional<SocketAddress> split_host_and_port(std::string_view text);
/// The canonical form of an IP address, which may be in brackets. Nothing if `text` is no address.
[[nodiscard]] std::optional<std::string> parse_address(const std::string& text);
/// The addresses of a host name or of a literal address. Empty if the name does not resolve.
[[nodiscard]] std::vector<std::string> resolve_name(const std::string& name);
/// Whether `text` has the form of a host name. A mistyped IPv4 address does not.
[[nodiscard]] bool is_host_name(std::string_view text) noexcept;
[[nodiscard]] bool is_loopback(const std::string& address);
/// Whether `address` belongs to this host.
[[nodiscard]] bool is_local(const std::string& address);

/// "lo (127.0.0.1), eth0 (10.0.0.1)". Throws `Error`.
[[nodiscard]] std::string describe_local_addresses();
/// Takes an interface's name, and returns its address, IPv4 if there is one. Also takes an address
/// of this host, and returns it in canonical form. Throws `Error` for anything else.
[[nodiscard]] std::string address_of_interface(const std::string& name);
/// The address of an interface with a default route, or else of the first non-loopback interface. A
/// link-local address is the last choice. Throws `Error`.
[[nodiscard]] std::string default_address();

}  // namespace antiphon
