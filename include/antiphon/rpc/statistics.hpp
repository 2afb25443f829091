#pragma once

#include <antiphon/export.hpp>
#include <antiphon/rpc/request.hpp>

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace antiphon::rpc {

/// Counts durations in buckets, four for each doubling from 256 ns to 15 minutes. The last bucket
/// takes all longer durations.
class ANTIPHON_API LatencyHistogram {
 public:
  static constexpr std::size_t bucket_count = 129;

  void add(std::chrono::nanoseconds duration) noexcept;

  [[nodiscard]] std::span<const std::uint64_t> buckets() const noexcept { return buckets_; }
  /// The durations in `buckets()[bucket]` are shorter than this.
  [[nodiscard]] static std::chrono::nanoseconds upper_bound(std::size_t bucket) noexcept;
  [[nodiscard]] std::uint64_t count() const noexcept;
  [[nodiscard]] std::chrono::nanoseconds sum() const noexcept { return sum_; }
  /// The upper bound of the bucket that holds this quantile, such as 0.99. Zero if nothing has been
  /// counted.
  [[nodiscard]] std::chrono::nanoseconds quantile(double fraction) const noexcept;

 private:
  std::array<std::uint64_t, bucket_count> buckets_{};
  std::chrono::nanoseconds sum_{};
};

/// Counts calls. Each call is in exactly one of the first five counters.
struct CallStatistics {
  std::uint64_t pending = 0;
  std::uint64_t succeeded = 0;
  /// The failed calls, by their `CallOutcome`. On a server, `unknown` counts the calls whose
  /// handler had started, but whose caller gave up or went away before the reply was sent.
  std::uint64_t not_executed = 0;
  std::uint64_t unknown = 0;
  std::uint64_t handler_failed = 0;

  std::uint64_t request_bytes = 0;
  std::uint64_t reply_bytes = 0;
  /// Of the calls that have ended. A channel measures the whole call. A server measures from when
  /// it accepts the request until it has sent the reply.
  LatencyHistogram latency;
};

struct PeerStatistics {
  Peer peer;
  CallStatistics calls;
};

/// The calls of one server or one channel, since it was made.
struct Statistics {
  CallStatistics total;
  /// A server lists the methods that have a handler, and a channel those that it has called.
  std::map<Method, CallStatistics> by_method;
  /// A server lists the clients that are connected now, or all members of its group. A channel
  /// lists its server.
  std::vector<PeerStatistics> by_peer;
};

}  // namespace antiphon::rpc
