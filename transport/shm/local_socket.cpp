#include "transport/shm/local_socket.hpp"

#include <fmt/format.h>

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <vector>

namespace antiphon {
namespace {

struct Hello {
  std::array<char, token_bytes> proof{};
  std::int32_t rank = 0;
};

using Handles = std::array<int, 2>;

/// A `msghdr` for one `Hello` and its descriptors.
struct HelloMessage {
  HelloMessage() noexcept {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  HelloMessage(const HelloMessage&) = delete;
  HelloMessage& operator=(const HelloMessage&) = delete;
  ~HelloMessage() = default;

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Handles))> control{};
  Hello hello;
  iovec data{&hello, sizeof hello};
  msghdr header{};
};

std::string random_name() {
  const std::string token = random_token();
  const std::vector<unsigned char> bytes(token.begin(), token.begin() + 16);
  return fmt::format("antiphon-{:02x}", fmt::join(bytes, ""));
}

/// Opens a socket, and calls `attach` on it, which is `bind` or `connect`.
Descriptor open_socket(std::string_view address, int (*attach)(int, const sockaddr*, socklen_t),
                       std::string_view action) {
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  address.copy(&name.sun_path[1], sizeof name.sun_path - 1);
  Descriptor result(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!result || attach(result.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) {
    throw_system_error(action);
  }
  return result;
}

bool same_user(const Descriptor& connection) noexcept {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

LocalListener::LocalListener()
    : address_(random_name()), socket_(open_socket(address_, bind, "open a local socket")) {
  if (listen(socket_.get(), SOMAXCONN) != 0) {
    throw_system_error("listen on a local socket");
  }
}

std::optional<PeerMemory> LocalListener::accept(const Secret& secret) const {
  while (true) {
    Descriptor connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!connection && errno == EAGAIN) {
      return std::nullopt;
    }
    if (!connection) {
      throw_system_error("accept a connection from a rank on this host");
    }
    HelloMessage message;
    if (!same_user(connection)) {
      continue;
    }
    const ssize_t received = recvmsg(connection.get(), &message.header, MSG_CMSG_CLOEXEC);
    Handles handles{-1, -1};
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
        received > 0 && rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      std::memcpy(handles.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    }
    PeerMemory memory{std::move(connection), message.hello.rank, Descriptor(handles[0]),
                      Descriptor(handles[1])};
    if (received != sizeof(Hello) ||
        !secret.verifies(address_, {message.hello.proof.data(), token_bytes})) {
      continue;
    }
    if (!memory.heap) {
      // The kernel silently drops descriptors that exceed the limit.
      throw_system_error("receive shared memory from a rank on this host", EMFILE);
    }
    return memory;
  }
}

Descriptor send_memory(const std::string& address, const Secret& secret, PeerId rank,
                       const Descriptor& inbox, const Descriptor& heap) {
  constexpr std::string_view action = "connect to a rank on this host";
  Descriptor connection = open_socket(address, connect, action);
  if (!same_user(connection)) {
    throw_system_error(action, EACCES);
  }
  HelloMessage message;
  secret.prove(address).copy(message.hello.proof.data(), token_bytes);
  message.hello.rank = rank;
  const Handles handles{inbox.get(), heap.get()};
  auto* rights = reinterpret_cast<cmsghdr*>(message.control.data());
  rights->cmsg_len = CMSG_LEN(sizeof handles);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), handles.data(), sizeof handles);
  if (sendmsg(connection.get(), &message.header, MSG_NOSIGNAL) != sizeof(Hello)) {
    throw_system_error("pass shared memory to a rank on this host");
  }
  return connection;
}

}  // namespace antiphon
