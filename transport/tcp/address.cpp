#include "transport/tcp/address.hpp"

#include "runtime/system/posix.hpp"
#include "runtime/system/settings.hpp"
#include "runtime/system/text.hpp"

#include <asio/ip/tcp.hpp>
#include <fmt/format.h>

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>
#include <memory>
#include <sstream>
#include <vector>

namespace antiphon {
namespace {

struct InterfaceAddress {
  std::string interface;
  asio::ip::address address;
};

/// Whether the address is in 169.254.0.0/16, which no router forwards.
bool is_link_local_v4(const InterfaceAddress& own) {
  return own.address.is_v4() && own.address.to_v4().to_uint() >> 16U == 0xA9FEU;
}

/// The addresses of the interfaces that are up: IPv4, then IPv6, then link-local IPv4. Link-local
/// IPv6 addresses are left out, because they are meaningless on another host.
std::vector<InterfaceAddress> local_addresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) {
    throw_system_error("list the network interfaces");
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<InterfaceAddress> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          (entry->ifa_flags & IFF_UP) == 0) {
        continue;
      }
      asio::ip::tcp::endpoint endpoint;
      std::memcpy(endpoint.data(), entry->ifa_addr,
                  family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
      if (family == AF_INET || !endpoint.address().to_v6().is_link_local()) {
        found.push_back({entry->ifa_name, endpoint.address()});
      }
    }
  }
  std::vector<InterfaceAddress> ordered;
  std::ranges::remove_copy_if(found, std::back_inserter(ordered), is_link_local_v4);
  std::ranges::copy_if(found, std::back_inserter(ordered), is_link_local_v4);
  return ordered;
}

/// The interfaces that have a default route, those for IPv4 first.
std::vector<std::string> interfaces_of_default_routes() {
  std::vector<std::string> interfaces;
  std::ifstream routes_v4("/proc/thread-self/net/route");
  for (std::string line; std::getline(routes_v4, line);) {
    std::string interface;
    std::string destination;
    std::istringstream(line) >> interface >> destination;
    if (destination == "00000000") {
      interfaces.push_back(interface);
    }
  }
  std::ifstream routes_v6("/proc/thread-self/net/ipv6_route");
  const std::string any_destination = std::string(32, '0') + " 00 ";
  for (std::string line; std::getline(routes_v6, line);) {
    // The interface is the last column. Routes that reject packets name the loopback interface.
    if (line.starts_with(any_destination) && !line.ends_with(" lo")) {
      interfaces.push_back(line.substr(line.rfind(' ') + 1));
    }
  }
  return interfaces;
}

}  // namespace

std::string to_string(const SocketAddress& endpoint) {
  const bool has_colons =
      endpoint.address.find(':') != std::string::npos && !endpoint.address.starts_with('[');
  return fmt::format("{}{}{}:{}", has_colons ? "[" : "", endpoint.address, has_colons ? "]" : "",
                     endpoint.port);
}

std::optional<SocketAddress> split_host_and_port(std::string_view text) {
  text = trimmed(text);
  const std::size_t colon = text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  const bool is_bare_ipv6 = host.find(':') != std::string_view::npos && !host.starts_with('[');
  if (colon == std::string_view::npos || !port || is_bare_ipv6) {
    return std::nullopt;
  }
  return SocketAddress{std::string(host), *port};
}

std::optional<std::string> parse_address(const std::string& text) {
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  asio::error_code error;
  const auto address =
      asio::ip::make_address(bracketed ? text.substr(1, text.size() - 2) : text, error);
  if (error || text.find('\0') != std::string::npos) {
    return std::nullopt;
  }
  return address.is_v6() && address.to_v6().is_v4_mapped()
             ? asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string()
             : address.to_string();
}

std::vector<std::string> resolve_name(const std::string& name) {
  if (const auto literal = parse_address(name)) {
    return {*literal};
  }
  asio::io_context io;
  asio::error_code unknown;
  std::vector<std::string> addresses;
  for (const auto& entry : asio::ip::tcp::resolver(io).resolve(name, "", unknown)) {
    addresses.push_back(entry.endpoint().address().to_string());
  }
  return addresses;
}

bool is_host_name(std::string_view text) noexcept {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  return text.find_first_not_of(allowed) == std::string_view::npos &&
         text.find_first_not_of("0123456789.") != std::string_view::npos;
}

bool is_loopback(const std::string& address) {
  const auto parsed = parse_address(address);
  return parsed && asio::ip::make_address(*parsed).is_loopback();
}

bool is_local(const std::string& address) {
  return is_loopback(address) || std::ranges::any_of(local_addresses(), [&](const auto& each) {
           return each.address.to_string() == address;
         });
}

std::string describe_local_addresses() {
  std::string text;
  for (const auto& [interface, address] : local_addresses()) {
    text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", interface, address.to_string());
  }
  return text;
}

std::string address_of_interface(const std::string& name) {
  for (const auto& [interface, address] : local_addresses()) {
    if (interface == name || address.to_string() == parse_address(name)) {
      return address.to_string();
    }
  }
  throw_invalid_setting("ANTIPHON_INTERFACE or `network_interface`", name,
                        "one of " + describe_local_addresses());
}

std::string default_address() {
  auto candidates = local_addresses();
  std::erase_if(candidates, [](const auto& each) { return each.address.is_loopback(); });
  if (candidates.empty()) {
    throw Error(ErrorCode::system, "launch",
                "ranks on other hosts cannot reach this one, which has only loopback addresses");
  }
  for (const std::string& interface : interfaces_of_default_routes()) {
    const auto routed = std::ranges::find(candidates, interface, &InterfaceAddress::interface);
    if (routed != candidates.end() && !is_link_local_v4(*routed)) {
      return routed->address.to_string();
    }
  }
  return candidates.front().address.to_string();
}

}  // namespace antiphon
