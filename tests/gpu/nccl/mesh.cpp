#include "tests/gpu/nccl/mesh.hpp"

#include <fmt/format.h>

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

namespace test::fake_nccl {
namespace {

constexpr int none = -1;

int checked(int result) {
  return result >= 0 ? result : throw std::system_error(errno, std::generic_category());
}

/// Calls `bind` or `connect` on a new socket, for the address at which `lower` waits for `higher`.
int socket_at(const std::string& name, int lower, int higher, decltype(connect)* call) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format("{}/{}/{}", name, lower, higher).copy(&address.sun_path[1], 100);
  const int handle = checked(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (call(handle, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    close(handle);
    return none;
  }
  return handle;
}

/// Sends one length-prefixed payload on a socket, and receives one.
class PayloadExchange {
 public:
  PayloadExchange(int handle, const Data& payload) : handle_(handle), out_(payload) {}

  /// Returns false if the peer has closed the socket.
  bool advance() {
    const bool could_send = sent_ < header ? send(&out_length_, header, sent_)
                                           : send(out_.data(), out_.size(), sent_ - header);
    const bool could_receive = received_ < header
                                   ? receive(&in_length_, header, received_)
                                   : receive(in.data(), in.size(), received_ - header);
    if (received_ == header) {
      in.resize(in_length_);
    }
    return could_send && could_receive;
  }

  [[nodiscard]] pollfd awaited() const {
    const int events = (sent_ < header + out_.size() ? POLLOUT : 0) |
                       (received_ < header + in.size() ? POLLIN : 0);
    return {events != 0 ? handle_ : none, static_cast<short>(events), 0};
  }

  Data in;

 private:
  static constexpr std::size_t header = sizeof(std::size_t);

  bool send(const void* data, std::size_t size, std::size_t done) {
    return done == size ||
           count(::send(handle_, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL),
                 sent_);
  }

  bool receive(void* data, std::size_t size, std::size_t done) {
    return done == size ||
           count(recv(handle_, static_cast<char*>(data) + done, size - done, 0), received_);
  }

  static bool count(ssize_t moved, std::size_t& total) {
    total += static_cast<std::size_t>(std::max<ssize_t>(moved, 0));
    return moved > 0 || (moved < 0 && errno == EAGAIN);
  }

  int handle_;
  const Data& out_;
  std::size_t out_length_ = out_.size();
  std::size_t in_length_ = 0;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
};

}  // namespace

Mesh::Mesh(std::string name, int rank, int size)
    : name_(std::move(name)), rank_(rank), sockets_(static_cast<std::size_t>(size), none) {
  for (int higher = rank + 1; higher < size; ++higher) {
    checked(listen(listeners_.emplace_back(checked(socket_at(name_, rank, higher, bind))), 1));
  }
}

Mesh::~Mesh() {
  for (const auto& handles : {listeners_, sockets_}) {
    std::ranges::for_each(handles, [](int handle) { handle == none ? 0 : close(handle); });
  }
}

bool Mesh::connect() {
  for (int peer = 0; int& handle : sockets_) {
    if (handle == none && peer < rank_) {
      handle = socket_at(name_, peer, rank_, ::connect);
    } else if (handle == none && peer > rank_) {
      handle = accept4(listeners_[static_cast<std::size_t>(peer - rank_ - 1)], nullptr, nullptr,
                       SOCK_NONBLOCK | SOCK_CLOEXEC);
    }
    ++peer;
  }
  return std::ranges::count(sockets_, none) == 1;
}

std::optional<Payloads> Mesh::exchange(const Payloads& payloads,
                                       const std::atomic<bool>& is_aborted) const {
  std::map<int, PayloadExchange> exchanges;
  for (const auto& [peer, payload] : payloads) {
    exchanges.try_emplace(peer, sockets_.at(static_cast<std::size_t>(peer)), payload);
  }
  for (std::vector<pollfd> awaited; !is_aborted; awaited.clear()) {
    for (auto& [peer, each] : exchanges) {
      if (!each.advance()) {
        return std::nullopt;
      }
      awaited.push_back(each.awaited());
    }
    if (std::ranges::count(awaited, none, &pollfd::fd) == std::ssize(awaited)) {
      Payloads received;
      for (auto& [peer, each] : exchanges) {
        received[peer] = std::move(each.in);
      }
      return received;
    }
    poll(awaited.data(), awaited.size(), -1);
  }
  return std::nullopt;
}

void Mesh::shut_down() const noexcept {
  std::ranges::for_each(sockets_, [](int handle) { shutdown(handle, SHUT_RDWR); });
}

}  // namespace test::fake_nccl
