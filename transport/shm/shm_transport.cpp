#include "transport/shm/shm_transport.hpp"

#include <antiphon/error.hpp>

#include "runtime/loop/poller.hpp"
#include "runtime/system/fork.hpp"
#include "transport/bootstrap/rendezvous.hpp"
#include "transport/shm/local_socket.hpp"
#include "transport/shm/shm_link.hpp"

#include <fmt/core.h>

#include <algorithm>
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

  /// The member `distance` places after this rank, if there is one so far away.
  [[nodiscard]] std::optional<int> member_at(std::size_t distance) const {
    return distance < members_.size()
               ? std::optional(members_[(index_of(rank_) + distance) % members_.size()])
               : std::nullopt;
  }

  void introduce_to(int peer, const std::string& address, const Secret& secret, const Heap& heap) {
    keep(peer, rank_, introduce(address, secret, rank_, file_, heap.file()));
  }

  void meet(Introduction peer) {
    links_.try_emplace(peer.rank, inbox_.ring(index_of(peer.rank)),
                       Inbox(peer.inbox, members_.size()), index_of(rank_), peer.heap);
    keep(peer.rank, peer.rank, std::move(peer.socket));
  }

  /// For each member, '1' if its memory has arrived.
  [[nodiscard]] std::string acquaintances() const {
    std::string marks;
    for (const int peer : members_) {
      marks += links_.contains(peer) && sockets_.contains(peer) ? '1' : '0';
    }
    return marks;
  }

  /// Keeps the links that both ends have, given every rank's `acquaintances`.
  void finish_introductions(const std::vector<std::string>& marks) {
    const auto knows = [&](int rank, int other) {
      const std::string& own = marks[static_cast<std::size_t>(rank)];
      return index_of(other) < own.size() && own[index_of(other)] == '1';
    };
    std::erase_if(
        links_, [&](auto& link) { return !knows(link.first, rank_) || !knows(rank_, link.first); });
    for (auto& [peer, link] : links_) {
      link.connect(std::move(sockets_.at(peer)));
    }
    sockets_.clear();
    file_ = {};
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "shm"; }

  [[nodiscard]] bool serves(int rank) const noexcept override { return links_.contains(rank); }
  [[nodiscard]] bool shares_memory() const noexcept override { return true; }
  Link& link_to(int rank) override { return links_.at(rank); }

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
      withhold_from_children(socket.get());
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

/// Runs steps that may fail without failing the launch, and keeps the first reason.
class Probe {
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

/// Every rank calls it, with or without a `transport`. Each step is complete on all before the
/// next begins, so none has to wait on a socket.
void introduce_all(Rendezvous& rendezvous, ShmTransport* transport, const Heap* heap,
                   std::size_t largest_host, const Secret& secret, Probe& probe) {
  std::optional<LocalListener> listener;
  const auto addresses = rendezvous.together([&] {
    if (transport != nullptr) {
      probe.attempt([&] { listener.emplace(); });
    }
    return listener ? listener->address() : "";
  });
  const auto introduce_at = [&](std::size_t distance) {
    const auto peer = transport->member_at(distance);
    if (const std::string address = peer ? addresses[static_cast<std::size_t>(*peer)] : "";
        !address.empty()) {
      probe.attempt([&] { transport->introduce_to(*peer, address, secret, *heap); });
    }
  };
  const auto meet_all = [&] {
    while (auto peer = listener ? listener->accept(secret) : std::nullopt) {
      probe.attempt([&] { transport->meet(std::move(*peer)); });
    }
  };
  const std::size_t stride = std::max<std::size_t>(1, introductions_per_round / largest_host);
  for (std::size_t first = 1; first < largest_host; first += stride) {
    rendezvous.together([&] {
      for (std::size_t distance = first; listener && distance < first + stride; ++distance) {
        introduce_at(distance);
      }
    });
    rendezvous.together([&] { probe.attempt(meet_all); });
  }
}

}  // namespace

SharedMemory connect_shared_memory(Rendezvous& rendezvous, std::span<const int> hosts,
                                   const Secret& secret) {
  std::map<int, std::vector<int>> members;
  std::size_t largest_host = 1;
  for (int rank = 0; const int host : hosts) {
    members[host].push_back(rank++);
    largest_host = std::max(largest_host, members[host].size());
  }

  Probe probe;
  std::shared_ptr<Heap> heap;
  std::unique_ptr<ShmTransport> transport;
  rendezvous.together([&] {
    probe.attempt([&] {
      const int rank = rendezvous.rank();
      heap = std::make_shared<Heap>();
      transport =
          std::make_unique<ShmTransport>(rank, members[hosts[static_cast<std::size_t>(rank)]]);
    });
  });
  introduce_all(rendezvous, transport.get(), heap.get(), largest_host, secret, probe);

  const auto marks = rendezvous.all_gather(transport ? transport->acquaintances() : "");
  if (transport) {
    transport->finish_introductions(marks);
  } else {
    heap.reset();
  }
  return {std::move(transport), std::move(heap), rendezvous.all_gather(probe.problem())};
}

}  // namespace antiphon
