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

struct Greeting {
  std::array<char, token_bytes> proof{};
  std::int32_t rank = 0;
};

using Handles = std::array<int, 2>;

/// A `msghdr` for one greeting and its descriptors.
struct Parcel {
  Parcel() noexcept {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;
  ~Parcel() = default;

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Handles))> control{};
  Greeting greeting;
  iovec data{&greeting, sizeof greeting};
  msghdr header{};
};

std::string random_name() {
  const std::string token = random_token();
  const std::vector<unsigned char> bytes(token.begin(), token.begin() + 16);
  return fmt::format("antiphon-{:02x}", fmt::join(bytes, ""));
}

/// Opens a socket, and calls `bind` or `connect` on it.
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

std::optional<Introduction> LocalListener::accept(const Secret& secret) const {
  while (true) {
    Descriptor connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!connection && errno == EAGAIN) {
      return std::nullopt;
    }
    if (!connection) {
      throw_system_error("accept a connection from a rank on this host");
    }
    Parcel parcel;
    if (!same_user(connection)) {
      continue;
    }
    const ssize_t received = recvmsg(connection.get(), &parcel.header, MSG_CMSG_CLOEXEC);
    Handles handles{-1, -1};
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&parcel.header);
        received > 0 && rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      std::memcpy(handles.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    }
    Introduction introduction{std::move(connection), parcel.greeting.rank, Descriptor(handles[0]),
                              Descriptor(handles[1])};
    if (received != sizeof(Greeting) ||
        !secret.verifies(address_, {parcel.greeting.proof.data(), token_bytes})) {
      continue;
    }
    if (!introduction.heap) {
      errno = EMFILE;  // The kernel drops the descriptors that do not fit, and says no more.
      throw_system_error("receive shared memory from a rank on this host");
    }
    return introduction;
  }
}

Descriptor introduce(const std::string& address, const Secret& secret, int rank,
                     const Descriptor& inbox, const Descriptor& heap) {
  constexpr std::string_view action = "connect to a rank on this host";
  Descriptor connection = open_socket(address, connect, action);
  if (!same_user(connection)) {
    errno = EACCES;
    throw_system_error(action);
  }
  Parcel parcel;
  secret.prove(address).copy(parcel.greeting.proof.data(), token_bytes);
  parcel.greeting.rank = rank;
  const Handles handles{inbox.get(), heap.get()};
  auto* rights = reinterpret_cast<cmsghdr*>(parcel.control.data());
  rights->cmsg_len = CMSG_LEN(sizeof handles);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), handles.data(), sizeof handles);
  if (sendmsg(connection.get(), &parcel.header, MSG_NOSIGNAL) != sizeof(Greeting)) {
    throw_system_error("pass shared memory to a rank on this host");
  }
  return connection;
}

}  // namespace antiphon
