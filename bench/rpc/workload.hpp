// What the servers and clients of Antiphon and of gRPC have in common: the request, the reply's
// data, and the timing loop.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench::rpc {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Microseconds = std::chrono::duration<double, std::micro>;

/// The request, which asks for a range of the server's data.
struct Range {
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
};

constexpr std::uint32_t max_reply_bytes = 16U << 20U;
constexpr std::uint32_t max_offset = 4096;

/// The first `bytes` of the server's data.
inline std::vector<char> make_data(std::size_t bytes = max_reply_bytes + max_offset) {
  std::vector<char> data(bytes);
  for (std::size_t i = 0; i < data.size(); ++i) {
    data[i] = static_cast<char>(i % 127);
  }
  return data;
}

inline std::span<const char> slice(std::span<const char> data, Range range) {
  if (std::size_t{range.offset} + range.bytes > data.size()) {
    throw std::out_of_range("the range is beyond the server's data");
  }
  return data.subspan(range.offset, range.bytes);
}

/// Sends a line to the parent process.
inline void report(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

inline double quantile(std::vector<double> values, double fraction) {
  const auto index = static_cast<std::size_t>(fraction * static_cast<double>(values.size()));
  std::ranges::nth_element(values, values.begin() + static_cast<std::ptrdiff_t>(index));
  return values[index];
}

/// Times `call(range)`, which returns the reply, for `duration` after a warm-up. Reports the
/// median, the 99th percentile and the mean, in microseconds.
///
/// Consecutive replies differ. The size and both ends of each reply are checked, and all bytes
/// during the warm-up, so that the server does not wait long for the next timed request.
template <class Call>
void time_calls(std::uint32_t bytes, Seconds duration, Call call) {
  const std::vector<char> data = make_data(std::size_t{bytes} + max_offset);
  std::vector<double> times;
  double sum = 0;
  for (const bool is_warm_up : {true, false}) {
    times.clear();
    sum = 0;
    const auto end = Clock::now() + (is_warm_up ? duration / 4 : duration);
    for (auto stop = Clock::now(); times.size() < 10 || stop < end;) {
      const Range range{static_cast<std::uint32_t>(times.size() * 64 % max_offset), bytes};
      const auto start = Clock::now();
      const std::span<const char> reply = call(range);
      stop = Clock::now();
      sum += times.emplace_back(Microseconds(stop - start).count());

      const std::span<const char> expected = slice(data, range);
      if (reply.size() != bytes || reply.front() != expected.front() ||
          reply.back() != expected.back() || (is_warm_up && !std::ranges::equal(reply, expected))) {
        throw std::runtime_error("a reply is wrong");
      }
    }
  }
  report(fmt::format("{} {} {}", quantile(times, 0.5), quantile(times, 0.99),
                     sum / static_cast<double>(times.size())));
}

}  // namespace bench::rpc
