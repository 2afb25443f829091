#include "transport/shm/shm_transport.hpp"

#include <antiphon/error.hpp>

#include "runtime/poller.hpp"
#include "transport/rendezvous/rendezvous.hpp"
#include "transport/shm/local_socket.hpp"
#include "transport/shm/shm_link.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <map>

namespace antiphon {
namespace {

/// A user may have only `ulimit -n` descriptors on their way through sockets, often 1,024, so the
/// ranks of a large host introduce themselves in several rounds.
constexpr std::size_t introductions_per_round = 128;

class ShmTransport final : public Transport {
 public:
  /// `members` are the ranks of this host, in order.
  ShmTransport(int rank, std::vector<int> members)
      : rank_(rank),
        members_(std::move(members)),
        file_(Descriptor::memory_file("antiphon-inbox", Inbox::bytes(members_.size()))),
        inbox_(file_, members_.size()) {}

  /// Introduces this rank to the member `distance` places after it, if there is one so far away.
  void introduce_to(std::size_t distance, const std::vector<std::string>& addresses,
                    const Heap& heap) {
    if (distance < members_.size()) {
      const int peer = members_[(index_of(rank_) + distance) % members_.size()];
      keep(peer, rank_,
           introduce(addresses[static_cast<std::size_t>(peer)], rank_, file_, heap.file()));
    }
  }

  void meet(Introduction peer) {
    links_.try_emplace(peer.rank, inbox_.ring(index_of(peer.rank)),
                       Inbox(peer.inbox, members_.size()), index_of(rank_), peer.heap);
    keep(peer.rank, peer.rank, std::move(peer.socket));
  }

  void finish_introductions() {
    for (const int peer : members_) {
      if (peer != rank_ && !links_.contains(peer)) {
        throw Error(ErrorCode::system, "",
                    fmt::format("the shared memory of rank {} did not arrive", peer), {peer});
      }
    }
    for (auto& [peer, link] : links_) {
      link.connect(std::move(sockets_.at(peer)));
    }
    sockets_.clear();
    file_ = {};
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "shm"; }

  Link* link_to(int rank) noexcept override {
    const auto found = links_.find(rank);
    return found != links_.end() ? &found->second : nullptr;
  }

  void watch(Poller& poller) override {
    for (auto& entry : links_) {
      ShmLink& link = entry.second;
      poller.watch(link.socket(), [&link] { return link.answer_doorbell(); });
    }
  }

  Duration prepare_to_sleep() noexcept override {
    inbox_.asleep().store(true);
    return Duration::max();
  }

  void wake_up() noexcept override { inbox_.asleep().store(false); }

 private:
  [[nodiscard]] std::size_t index_of(int rank) const {
    const auto found = std::ranges::lower_bound(members_, rank);
    if (found == members_.end() || *found != rank) {
      throw Error(ErrorCode::system, "", fmt::format("rank {} is not on this host", rank), {rank});
    }
    return static_cast<std::size_t>(found - members_.begin());
  }

  /// Of a pair's two connections, keeps the one that the lower rank opened.
  void keep(int peer, int opener, Descriptor socket) {
    if (opener == std::min(peer, rank_)) {
      sockets_[peer] = std::move(socket);
    }
  }

  int rank_;
  std::vector<int> members_;
  Descriptor file_;
  Inbox inbox_;
  std::map<int, Descriptor> sockets_;
  std::map<int, ShmLink> links_;
};

}  // namespace

std::unique_ptr<Transport> connect_shared_memory(Rendezvous& rendezvous,
                                                 const std::vector<std::string>& hosts,
                                                 const Heap& heap) {
  std::map<std::string_view, std::vector<int>> members;
  std::size_t largest = 1;
  for (int rank = 0; const std::string& host : hosts) {
    members[host].push_back(rank++);
    largest = std::max(largest, members[host].size());
  }

  std::unique_ptr<ShmTransport> transport;
  std::optional<LocalListener> listener;
  const auto addresses = rendezvous.together([&] {
    const int rank = rendezvous.rank();
    transport =
        std::make_unique<ShmTransport>(rank, members[hosts[static_cast<std::size_t>(rank)]]);
    return listener.emplace().address();
  });

  // Each step is complete on all ranks before the next begins, so none has to wait on a socket.
  const std::size_t stride = std::max<std::size_t>(1, introductions_per_round / largest);
  for (std::size_t first = 1; first < largest; first += stride) {
    rendezvous.together([&] {
      for (std::size_t distance = first; distance < first + stride; ++distance) {
        transport->introduce_to(distance, addresses, heap);
      }
    });
    rendezvous.together([&] {
      while (auto peer = listener->accept()) {
        transport->meet(std::move(*peer));
      }
    });
  }
  rendezvous.together([&] { transport->finish_introductions(); });
  return transport;
}

std::string machine_identity() {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (boot.empty() && gethostname(name.data(), HOST_NAME_MAX) == 0) {
    return name.data();
  }
  return boot;
}

std::string host_identity() {
  // Abstract sockets belong to a network namespace.
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  return fmt::format("{}/{}/{}/{}", machine_identity(), network.st_ino, geteuid(),
                     environment("ANTIPHON_HOST_ID").value_or(""));
}

}  // namespace antiphon
