#include "transport/shm/shm_transport.hpp"

#include <antiphon/error.hpp>

#include "runtime/loop/poller.hpp"
#include "transport/bootstrap/rendezvous.hpp"
#include "transport/shm/local_socket.hpp"
#include "transport/shm/shm_link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace antiphon {
namespace {

/// A user may have only `ulimit -n` descriptors in transit through sockets, often 1,024. So the
/// ranks of a large host pass their descriptors in several rounds.
constexpr std::size_t transfers_per_round = 128;

class ShmTransport final : public Transport {
 public:
  /// `members` are the ranks of this host, in ascending order.
  ShmTransport(PeerId rank, std::vector<PeerId> members)
      : rank_(rank),
        members_(std::move(members)),
        file_(Descriptor::memory_file("antiphon-inbox", Inbox::bytes(members_.size()))),
        inbox_(file_, members_.size()) {}

  /// The member that comes `distance` after this rank, wrapping around, if the host has so many.
  [[nodiscard]] std::optional<PeerId> member_at(std::size_t distance) const {
    return distance < members_.size()
               ? std::optional(members_[(index_of(rank_) + distance) % members_.size()])
               : std::nullopt;
  }

  void send_memory_to(PeerId peer, const std::string& address, const Secret& secret,
                      const Heap& heap) {
    keep_socket(peer, rank_, send_memory(address, secret, rank_, file_, heap.file()));
  }

  void add_launched_peer(PeerMemory peer) {
    links_.try_emplace(peer.sender, inbox_.ring(index_of(peer.sender)),
                       Inbox(peer.inbox, members_.size()), index_of(rank_), peer.heap);
    keep_socket(peer.sender, peer.sender, std::move(peer.socket));
  }

  /// One character for each member: '1' if that member's memory has been mapped, else '0'.
  [[nodiscard]] std::string mapped_members() const {
    std::string marks;
    for (const PeerId peer : members_) {
      marks += links_.contains(peer) && sockets_.contains(peer) ? '1' : '0';
    }
    return marks;
  }

  /// Keeps only the links that both ends have. `marks` holds every rank's `mapped_members`.
  void keep_mutual_links(const std::vector<std::string>& marks) {
    const auto has_mapped = [&](PeerId rank, PeerId other) {
      const std::string& own = marks[static_cast<std::size_t>(rank)];
      return index_of(other) < own.size() && own[index_of(other)] == '1';
    };
    std::erase_if(links_, [&](auto& link) {
      return !has_mapped(link.first, rank_) || !has_mapped(rank_, link.first);
    });
    for (auto& [peer, link] : links_) {
      link.connect(std::move(sockets_.at(peer)));
    }
    sockets_.clear();
    file_ = {};
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "shm"; }

  [[nodiscard]] bool serves(PeerId peer) const noexcept override { return links_.contains(peer); }
  [[nodiscard]] bool shares_memory() const noexcept override { return true; }
  Link& link_to(PeerId peer) override { return links_.at(peer); }

  void watch(Poller& poller) override {
    for (auto& entry : links_) {
      ShmLink& link = entry.second;
      poller.watch(link.socket(), [&link] { return link.drain_wakeups(); });
    }
  }

  Duration prepare_to_sleep() noexcept override {
    inbox_.asleep().store(true);
    return Duration::max();
  }

  void wake_up() noexcept override { inbox_.asleep().store(false); }

 private:
  [[nodiscard]] std::size_t index_of(PeerId rank) const {
    const auto found = std::ranges::lower_bound(members_, rank);
    if (found == members_.end() || *found != rank) {
      throw Error(ErrorCode::system, "", fmt::format("rank {} is not on this host", rank), {rank});
    }
    return static_cast<std::size_t>(found - members_.begin());
  }

  /// Each pair of ranks has two connections. Keeps the connection that the lower rank opened.
  void keep_socket(PeerId peer, PeerId opener, Descriptor socket) {
    if (opener == std::min(peer, rank_)) {
      sockets_[peer] = std::move(socket);
    }
  }

  PeerId rank_;
  std::vector<PeerId> members_;  ///< The owners of the inbox's rings.
  Descriptor file_;
  Inbox inbox_;
  std::map<PeerId, Descriptor> sockets_;  ///< Only while the links are being set up.
  std::map<PeerId, ShmLink> links_;
};

/// Runs steps whose failure need not fail the launch, and records the first failure's reason.
class FirstFailure {
 public:
  template <class Step>
  void attempt(Step step) {
    try {
      step();
    } catch (const OutOfDescriptors&) {
      throw;
    } catch (const Error& error) {
      problem_ = problem_.empty() ? error.reason() : problem_;
    }
  }

  [[nodiscard]] const std::string& problem() const noexcept { return problem_; }

 private:
  std::string problem_;
};

/// Passes the inboxes and heaps between the ranks of each host. Every rank must call it, also with
/// a null `transport`. Each step finishes on all ranks before the next begins, so no rank has to
/// wait on a socket.
void exchange_memory(Rendezvous& rendezvous, ShmTransport* transport, const Heap* heap,
                     std::size_t largest_host, const Secret& secret, FirstFailure& failures) {
  std::optional<LocalListener> listener;
  const auto addresses = rendezvous.run_on_all([&] {
    if (transport != nullptr) {
      failures.attempt([&] { listener.emplace(); });
    }
    return listener ? listener->address() : "";
  });
  const auto send_at = [&](std::size_t distance) {
    const auto peer = transport->member_at(distance);
    if (const std::string address = peer ? addresses[static_cast<std::size_t>(*peer)] : "";
        !address.empty()) {
      failures.attempt([&] { transport->send_memory_to(*peer, address, secret, *heap); });
    }
  };
  const auto receive_all = [&] {
    while (auto peer = listener ? listener->accept(secret) : std::nullopt) {
      failures.attempt([&] { transport->add_launched_peer(std::move(*peer)); });
    }
  };
  const std::size_t stride = std::max<std::size_t>(1, transfers_per_round / largest_host);
  for (std::size_t first = 1; first < largest_host; first += stride) {
    rendezvous.run_on_all([&] {
      for (std::size_t distance = first; listener && distance < first + stride; ++distance) {
        send_at(distance);
      }
    });
    rendezvous.run_on_all([&] { failures.attempt(receive_all); });
  }
}

}  // namespace

SharedMemory connect_shared_memory(Rendezvous& rendezvous, std::span<const int> hosts,
                                   const Secret& secret) {
  std::map<int, std::vector<PeerId>> members;
  std::size_t largest_host = 1;
  for (int rank = 0; const int host : hosts) {
    members[host].push_back(rank++);
    largest_host = std::max(largest_host, members[host].size());
  }

  FirstFailure failures;
  std::shared_ptr<Heap> heap;
  std::unique_ptr<ShmTransport> transport;
  rendezvous.run_on_all([&] {
    failures.attempt([&] {
      const int rank = rendezvous.rank();
      heap = std::make_shared<Heap>();
      transport =
          std::make_unique<ShmTransport>(rank, members[hosts[static_cast<std::size_t>(rank)]]);
    });
  });
  exchange_memory(rendezvous, transport.get(), heap.get(), largest_host, secret, failures);

  const auto marks = rendezvous.all_gather(transport ? transport->mapped_members() : "");
  if (transport) {
    transport->keep_mutual_links(marks);
  } else {
    heap.reset();
  }
  return {std::move(transport), std::move(heap), rendezvous.all_gather(failures.problem())};
}

}  // namespace antiphon
