#pragma once

#include <antiphon/antiphon.hpp>

#include <array>
#include <atomic>
#include <cstdint>

namespace test {

inline constexpr int trial_ranks = 4;

/// One job and the fault to inject. It lies in memory that all its processes share.
struct Trial {
  std::uint64_t seed = 0;
  antiphon::TransportKind transport = antiphon::TransportKind::shm;
  bool tls = false;
  int port = 0;
  int victim = 0;
  int signal = 0;
  std::chrono::milliseconds heartbeat_timeout{};

  std::atomic<int> started_ranks = 0;
  std::atomic<int> recovered = 0;
  std::atomic<bool> victim_has_ended = false;
  /// For each rank, when all operations of its first failed round had completed.
  std::array<antiphon::TimePoint, trial_ranks> failed_at{};
};

/// Runs one rank: communicates until an operation fails, and then recovers. Throws if a check
/// fails.
void run_rank(Trial& trial, int rank);

}  // namespace test
