#include "tests/support/sockets.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

namespace test {
namespace {

template <class T>
T succeeded(T result) {
  return result >= 0 ? result : throw std::system_error(errno, std::system_category());
}

void attach(int handle, int (*how)(int, const sockaddr*, socklen_t), int port) {
  const sockaddr_in address{
      AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
  succeeded(how(handle, reinterpret_cast<const sockaddr*>(&address), sizeof address));
}

std::optional<OwnSocket> describe_socket(int handle) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(handle, address, &length) != 0 || storage.ss_family == AF_UNIX ||
      getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return std::nullopt;
  }
  int listens = 0;
  length = sizeof listens;
  getsockopt(handle, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length);
  return OwnSocket{host.data(), std::stoi(port.data()), listens != 0, handle};
}

}  // namespace

LoopbackSocket::LoopbackSocket(int handle) : handle_(succeeded(handle)) {}
LoopbackSocket::LoopbackSocket(LoopbackSocket&& other) noexcept : handle_(other.release()) {}
LoopbackSocket::~LoopbackSocket() {
  if (handle_ >= 0) {
    close(handle_);
  }
}

LoopbackSocket LoopbackSocket::reserve() {
  LoopbackSocket result(socket(AF_INET, SOCK_STREAM, 0));
  attach(result.handle_, bind, 0);
  const int yes = 1;
  succeeded(setsockopt(result.handle_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes));
  return result;
}

LoopbackSocket LoopbackSocket::connect(int port) {
  LoopbackSocket result(socket(AF_INET, SOCK_STREAM, 0));
  attach(result.handle_, ::connect, port);
  return result;
}

void LoopbackSocket::listen() const { succeeded(::listen(handle_, 8)); }
LoopbackSocket LoopbackSocket::accept() const {
  return LoopbackSocket(::accept(handle_, nullptr, nullptr));
}
int LoopbackSocket::port() const { return describe_socket(handle_).value().port; }
int LoopbackSocket::release() noexcept { return std::exchange(handle_, -1); }

void LoopbackSocket::write(const std::string& bytes) const {
  succeeded(send(handle_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::string LoopbackSocket::read_all() const {
  std::string all;
  for (char letter = 0; recv(handle_, &letter, 1, 0) == 1;) {
    all += letter;
  }
  return all;
}

std::vector<OwnSocket> own_sockets() {
  std::vector<OwnSocket> sockets;
  std::set<std::filesystem::path> seen;  // Two descriptors may be one socket.
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (const auto socket = describe_socket(std::stoi(entry.path().filename()));
        socket && seen.insert(read_symlink(entry.path(), closed)).second) {
      sockets.push_back(*socket);
    }
  }
  return sockets;
}

}  // namespace test
