#include "transport/tcp/peer_user.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <fstream>
#include <optional>
#include <sstream>

// This file reads /proc. Netlink's sock_diag would be faster, but sandboxes such as gVisor lack it.

namespace antiphon::tcp {
namespace {

using NativeEndpoint = asio::ip::tcp::endpoint;

/// The kernel has one table of sockets for each address family.
enum class Family : bool { v4, v6 };

asio::ip::address_v6 as_v6(const asio::ip::address& address) {
  return address.is_v6() ? address.to_v6()
                         : asio::ip::make_address_v6(asio::ip::v4_mapped, address.to_v4());
}

/// An endpoint in the table's format: the address as 32-bit words in host byte order, then the
/// port.
std::string table_text(const NativeEndpoint& endpoint, Family family) {
  const auto words =
      std::bit_cast<std::array<std::uint32_t, 4>>(as_v6(endpoint.address()).to_bytes());
  return fmt::format(
      "{:08X}:{:04X}",
      fmt::join(family == Family::v4 ? words.end() - 1 : words.begin(), words.end(), ""),
      endpoint.port());
}

std::optional<uid_t> find_owner(const NativeEndpoint& local, const NativeEndpoint& remote,
                                Family family) {
  std::ifstream table(family == Family::v4 ? "/proc/thread-self/net/tcp"
                                           : "/proc/thread-self/net/tcp6");
  // A kernel without IPv6 has no IPv6 table.
  if (!table && (family == Family::v4 || errno != ENOENT)) {
    throw std::system_error(errno, asio::system_category());
  }
  const std::string wanted =
      fmt::format(": {} {} ", table_text(local, family), table_text(remote, family));
  for (std::string line; std::getline(table, line);) {
    if (const std::size_t start = line.find(wanted); start != std::string::npos) {
      std::string skipped;
      uid_t owner = 0;
      std::uint64_t inode = 0;
      std::istringstream(line.substr(start + wanted.size())) >> skipped >> skipped >> skipped >>
          skipped >> owner >> skipped >> inode;
      // A socket that no process has open has no inode, and may be shown as root's.
      if (inode != 0) {
        return owner;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool peer_is_same_user(const Socket& socket) {
  const NativeEndpoint own = socket.local_endpoint();
  const NativeEndpoint peer = socket.remote_endpoint();
  // An IPv6 socket can carry an IPv4 connection, but an IPv4 socket cannot carry an IPv6
  // connection.
  const Family first = as_v6(peer.address()).is_v4_mapped() ? Family::v4 : Family::v6;
  // Each table is read twice, because a table that changes during a read can skip a line.
  for (const Family family : {first, Family::v6, first, Family::v6}) {
    if (const auto owner = find_owner(peer, own, family)) {
      return *owner == geteuid();
    }
  }
  return false;
}

}  // namespace antiphon::tcp
