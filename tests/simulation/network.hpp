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

/// What one rank has done on the network.
struct Usage {
  std::size_t bytes_sent = 0;  ///< Of bodies.
  std::size_t links = 0;       ///< To other ranks.
};

/// The virtual clock, and the frames on their way.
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
  [[nodiscard]] antiphon::TimePoint roughly_now() const noexcept override { return time; }
  Pipe& pipe(int from, int to);
  [[nodiscard]] bool is_cut(int from, int to) const {
    return cut_off.contains(from) != cut_off.contains(to);
  }
  /// When the next frame arrives that has not yet.
  [[nodiscard]] std::optional<antiphon::TimePoint> next_arrival() const;

  /// With `heaps` it is like shared memory. Without, it is like TCP: links are made on demand,
  /// and bodies are read late from where they lie, and come after their heads, in two parts.
  std::unique_ptr<antiphon::Transport> transport_for(int rank);

  std::mt19937_64 random;
  antiphon::TimePoint time;
  std::vector<int> hosts;
  std::vector<std::shared_ptr<antiphon::Heap>> heaps;
  std::map<std::pair<int, int>, Pipe> pipes;
  std::map<int, std::vector<int>> callers;
  std::set<int> dead;
  /// One side of a partition. Nothing crosses it, not even word of a death, but nothing is lost.
  std::set<int> cut_off;
  /// Is given each frame between two ranks, and returns what arrives in its place.
  std::function<std::vector<antiphon::StoredFrame>(const antiphon::Frame&)> meddle;
  /// Every frame takes the same time, and links hold any number.
  bool in_lockstep = false;

  std::vector<Usage> usage;
  std::size_t bytes_between_hosts = 0;
  std::uint64_t trace = 0;  ///< A hash of when, and between whom, each frame was sent.
};

}  // namespace test
