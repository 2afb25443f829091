#include <antiphon/rpc/statistics.hpp>

#include <algorithm>
#include <bit>
#include <numeric>

namespace antiphon::rpc {
namespace {

// A duration's bucket is given by its highest bit and the two bits below that.
constexpr unsigned first_bound_bits = 8;
constexpr unsigned mantissa_bits = 2;
constexpr unsigned buckets_per_doubling = 1U << mantissa_bits;

}  // namespace

void LatencyHistogram::add(std::chrono::nanoseconds duration) noexcept {
  const auto ticks = static_cast<std::uint64_t>(std::max<std::int64_t>(duration.count(), 0));
  std::size_t bucket = 0;
  if (const auto bits = static_cast<unsigned>(std::bit_width(ticks)); bits > first_bound_bits) {
    const std::size_t doublings = bits - 1 - first_bound_bits;
    bucket = 1 + (doublings * buckets_per_doubling) +
             ((ticks >> (bits - 1 - mantissa_bits)) % buckets_per_doubling);
  }
  ++buckets_[std::min(bucket, bucket_count - 1)];
  sum_ += duration;
}

std::chrono::nanoseconds LatencyHistogram::upper_bound(std::size_t bucket) noexcept {
  if (bucket >= bucket_count - 1) {
    return std::chrono::nanoseconds::max();
  }
  const std::uint64_t mantissa = buckets_per_doubling + (bucket % buckets_per_doubling);
  const std::size_t shift = first_bound_bits - mantissa_bits + (bucket / buckets_per_doubling);
  return std::chrono::nanoseconds(mantissa << shift);
}

std::uint64_t LatencyHistogram::count() const noexcept {
  return std::accumulate(buckets_.begin(), buckets_.end(), std::uint64_t{0});
}

std::chrono::nanoseconds LatencyHistogram::quantile(double fraction) const noexcept {
  const double wanted = std::min(fraction, 1.0) * static_cast<double>(count());
  std::uint64_t seen = 0;
  for (std::size_t bucket = 0; bucket < bucket_count; ++bucket) {
    seen += buckets_[bucket];
    if (seen > 0 && static_cast<double>(seen) >= wanted) {
      return upper_bound(bucket);
    }
  }
  return {};
}

}  // namespace antiphon::rpc
