#include "transport/shm/local_socket.hpp"

#include "runtime/system/fork.hpp"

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
  std::int32_t sender = 0;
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

/// Opens a socket, and calls `attach` on it, which is `bind` or `connect`. After a failure, the
/// result is empty and `errno` is set.
Descriptor open_socket(std::string_view address, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  address.copy(&name.sun_path[1], sizeof name.sun_path - 1);
  Descriptor result(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (result && attach(result.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) {
    const int error = errno;
    result = {};
    errno = error;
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

LocalListener::LocalListener(std::uint64_t number)
    : address_(address_for(number)), socket_(open_socket(address_, bind)) {
  if (!socket_ || listen(socket_.get(), SOMAXCONN) != 0) {
    throw_system_error("open a local socket");
  }
  close_on_fork(socket_.get());
}

std::string LocalListener::address_for(std::uint64_t number) {
  return fmt::format("antiphon-{:016x}", number);
}

std::optional<PeerMemory> LocalListener::accept(const Secret& secret) {
  while (Descriptor connection{
      accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    if (same_user(connection)) {
      close_on_fork(connection.get());
      connections_.push_back(std::move(connection));
    }
  }
  if (errno != EAGAIN) {
    throw_system_error("accept a connection from a rank on this host");
  }
  for (auto next = connections_.begin(); next != connections_.end();) {
    HelloMessage message;
    const ssize_t received = recvmsg(next->get(), &message.header, MSG_CMSG_CLOEXEC);
    if (received < 0 && errno == EAGAIN) {
      ++next;
      continue;
    }
    Handles handles{-1, -1};
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
        received > 0 && rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      std::memcpy(handles.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    }
    PeerMemory memory{std::move(*next), message.hello.sender, Descriptor(handles[0]),
                      Descriptor(handles[1])};
    next = connections_.erase(next);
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
  return std::nullopt;
}

int try_send_memory(const std::string& address, const Secret& secret, std::int32_t sender,
                    const Descriptor& inbox, const Descriptor& heap, Descriptor& connection) {
  HelloMessage message;
  secret.prove(address).copy(message.hello.proof.data(), token_bytes);
  message.hello.sender = sender;
  const Handles handles{inbox.get(), heap.get()};
  auto* rights = reinterpret_cast<cmsghdr*>(message.control.data());
  rights->cmsg_len = CMSG_LEN(sizeof handles);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), handles.data(), sizeof handles);

  Descriptor opened = open_socket(address, connect);
  if (opened && !same_user(opened)) {
    return EACCES;
  }
  if (!opened || sendmsg(opened.get(), &message.header, MSG_NOSIGNAL) < 0) {
    return errno;
  }
  close_on_fork(opened.get());
  connection = std::move(opened);
  return 0;
}

Descriptor send_memory(const std::string& address, const Secret& secret, std::int32_t sender,
                       const Descriptor& inbox, const Descriptor& heap) {
  Descriptor connection;
  if (const int error = try_send_memory(address, secret, sender, inbox, heap, connection)) {
    throw_system_error("pass shared memory to a rank on this host", error);
  }
  return connection;
}

}  // namespace antiphon
