#pragma once

#include <antiphon/antiphon.hpp>

#include <array>
#include <atomic>
#include <cstdint>

namespace test {

inline constexpr int ordeal_ranks = 4;

/// One job, and what is done to it. It lies in memory that its processes share.
struct Trial {
  std::uint64_t seed = 0;
  antiphon::TransportKind transport = antiphon::TransportKind::shm;
  bool tls = false;
  int port = 0;
  int victim = 0;
  int signal = 0;
  std::chrono::milliseconds heartbeat_timeout{};

  std::atomic<int> at_work = 0;
  std::atomic<int> recovered = 0;
  std::atomic<bool> victim_has_ended = false;
  /// When each rank's first operations to fail had all completed.
  std::array<antiphon::TimePoint, ordeal_ranks> failed_at{};
};

/// Works until something fails, recovers, and checks all that it can. Throws if a check fails.
void play(Trial& trial, int rank);

}  // namespace test
