#pragma once

#include <antiphon/cuda.hpp>

#include "tests/support/check.hpp"

#include <cstddef>

/// A test that every rank runs, in a fresh runtime: under a launcher as that job's processes, and
/// otherwise as ANTIPHON_TEST_RANKS threads. The further arguments initialise a
/// `test::Requirements`.
#define ON_EVERY_RANK(name, ...)                                                               \
  namespace name##_test {                                                                      \
    struct Body : ::test::Rank {                                                               \
      void run() const;                                                                        \
    };                                                                                         \
  }                                                                                            \
  BOOST_AUTO_TEST_CASE(name,                                                                   \
                       *::boost::unit_test::precondition(::test::Requirements{__VA_ARGS__})) { \
    ::test::run_ranks(::test::Requirements{__VA_ARGS__},                                       \
                      [](const ::test::Rank& rank) { name##_test::Body{rank}.run(); });        \
  }                                                                                            \
  void name##_test::Body::run() const

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Counts of `int`s below and above the default `inline_bytes`.
inline constexpr std::size_t small = 5;
inline constexpr std::size_t large = 70'001;

inline Buffer on_missing_gpu(const Buffer& data) {
  return {data.data(), data.count(), data.type(), {DeviceType::cuda, 99}};
}

/// The error of an operation on a buffer from `on_missing_gpu`.
inline ErrorCode missing_gpu_code() {
  return cuda_device_count() > 0 ? ErrorCode::invalid_argument : ErrorCode::unsupported;
}

struct Requirements {
  int ranks = 1;                               ///< With fewer ranks, the test is skipped.
  std::optional<std::size_t> backlog_bytes{};  // NOLINT(readability-redundant-member-init)

  bool operator()(boost::unit_test::test_unit_id /*test*/) const;
};

/// The variables and helpers that the body of a test can use.
struct Rank {
  Runtime& runtime;
  Group world = runtime.world();
  int rank = world.rank();
  int size = world.size();
  int next = (rank + 1) % size;
  int previous = (rank + size - 1) % size;
  int last = size - 1;

  /// Waits for all ranks, even if the collectives of `world` have failed.
  void synchronize() const { world.keyed(0xBA221E2).barrier().get(); }

  /// Starts a collective, `call(options)`, that times out at rank 0 alone. A timeout names every
  /// rank that is late, so rank 0 starts last. A rank that skips the collective calls `synchronize`
  /// instead.
  template <class Call>
  auto with_timeout_at_rank_0(Timeout timeout, Call call) const {
    if (rank == 0) {
      synchronize();
      return call(CallOptions{.timeout = timeout});
    }
    auto future = call(CallOptions{.timeout = no_timeout});
    synchronize();
    return future;
  }

  /// Calls `attempt(timeout)`, which returns an error, until on all ranks that error says that it
  /// was waiting for `missing` alone. An error says less, or names more ranks, if a rank was not
  /// scheduled in time to ask or to answer. So each attempt gets a longer timeout. Returns the last
  /// error.
  template <class Attempt>
  std::optional<Error> timeout_naming_only(int missing, Attempt attempt) const {
    const std::string wanted = "waiting for rank " + std::to_string(missing);
    for (std::chrono::milliseconds timeout = 20ms;; timeout *= 4) {
      const std::optional<Error> error = attempt(timeout);
      const bool is_vague = error && (error->ranks() != std::vector{missing} ||
                                      error->reason().find(wanted) == std::string::npos);
      if (world.keyed(0xBA221E2).all_reduce(is_vague ? 1 : 0).get() == 0 || timeout > 10s) {
        return error;
      }
    }
  }
};

void run_ranks(const Requirements& requirements, void (*body)(const Rank&));

}  // namespace test
