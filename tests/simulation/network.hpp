#pragma once

#include "runtime/loop/clock.hpp"
#include "transport/shm/heap.hpp"
#include "transport/stored_frame.hpp"
#include "transport/transport.hpp"

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <vector>

namespace test {

/// One rank's use of the network.
struct NetworkUsage {
  std::size_t bytes_sent = 0;  ///< Frame bodies only.
  std::size_t links = 0;       ///< Excluding the link to itself.
};

/// The virtual clock, and the frames in flight.
struct Network final : antiphon::Clock {
  struct InFlight {
    antiphon::TimePoint arrival;
    antiphon::StoredFrame frame;
  };

  struct Pipe {
    std::size_t capacity = 0;
    antiphon::Duration slowest{};
    std::deque<InFlight> frames;
  };

  Network(std::uint64_t seed, std::vector<int> host_of_rank);

  [[nodiscard]] antiphon::TimePoint now() const noexcept override { return time; }
  [[nodiscard]] antiphon::TimePoint coarse_now() const noexcept override { return time; }
  Pipe& pipe(int from, int to);
  [[nodiscard]] bool is_cut(int from, int to) const {
    return cut_off.contains(from) != cut_off.contains(to);
  }
  /// The earliest arrival time that is still in the future.
  [[nodiscard]] std::optional<antiphon::TimePoint> next_arrival() const;

  /// If `heaps` is not empty, the transport behaves like shared memory. Otherwise it behaves like
  /// TCP: links connect on demand, a body is read late from the sender's buffer, and it arrives
  /// after its header, in two parts.
  ///
  /// The network numbers processes from 0, and calls those numbers ranks. The process `rank` was
  /// launched with `launched` processes, of which the first is `first_launched`. A contact's
  /// `process_id` is its process's number.
  std::unique_ptr<antiphon::Transport> transport_for(int rank, int first_launched, int launched);

  std::mt19937_64 random;
  antiphon::TimePoint time;
  std::vector<int> hosts;
  std::vector<std::shared_ptr<antiphon::Heap>> heaps;
  std::map<std::pair<int, int>, Pipe> pipes;
  std::map<int, std::vector<int>> incoming_peers;
  std::set<int> dead;
  /// The pipes between joined peers whose receivers have not added their senders yet. They have no
  /// room, like a link that has not connected.
  std::set<std::pair<int, int>> unconnected;
  std::set<std::pair<int, int>> closed;  ///< The pipes whose senders have removed their links.
  /// The ranks on one side of a partition. No frame crosses it, and no closed link is noticed
  /// across it, but the frames arrive once it heals.
  std::set<int> cut_off;
  /// If set, it is called with each frame between two ranks, and returns the frames that arrive
  /// instead.
  std::function<std::vector<antiphon::StoredFrame>(const antiphon::Frame&)> rewrite_frame;
  /// Every frame takes the same time, and links hold any number.
  bool in_lockstep = false;

  std::deque<NetworkUsage> usage;
  std::size_t bytes_between_hosts = 0;
  std::uint64_t trace = 0;  ///< A hash of when, and between whom, each frame was sent.
};

}  // namespace test
