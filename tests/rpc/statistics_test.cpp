#include "tests/rpc/service.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>

namespace test {
namespace {

using Counts = std::array<std::uint64_t, 5>;

/// Pending, succeeded, not executed, unknown, and failed in the handler.
Counts counts_of(const rpc::CallStatistics& calls) {
  return {calls.pending, calls.succeeded, calls.not_executed, calls.unknown, calls.handler_failed};
}

void drop_idle_peers(rpc::Statistics& statistics) {
  std::erase_if(statistics.by_peer,
                [](const rpc::PeerStatistics& each) { return counts_of(each.calls) == Counts{}; });
}

std::size_t bucket_of(std::chrono::nanoseconds duration) {
  rpc::LatencyHistogram histogram;
  histogram.add(duration);
  return static_cast<std::size_t>(std::ranges::max_element(histogram.buckets()) -
                                  histogram.buckets().begin());
}

BOOST_AUTO_TEST_SUITE(rpc_statistics)

BOOST_AUTO_TEST_CASE(each_duration_has_one_bucket) {
  using rpc::LatencyHistogram;
  constexpr std::size_t last = LatencyHistogram::bucket_count - 1;
  for (std::size_t bucket = 0; bucket < last; ++bucket) {
    const auto bound = LatencyHistogram::upper_bound(bucket);
    CHECK_EQ(bucket_of(bound - 1ns), bucket);
    CHECK_EQ(bucket_of(bound), bucket + 1);
    CHECK(bucket + 4 >= last || LatencyHistogram::upper_bound(bucket + 4) == 2 * bound);
  }
  CHECK(LatencyHistogram::upper_bound(0) == 256ns);
  CHECK(bucket_of(0ns) == 0 && bucket_of(-1s) == 0);
  CHECK(bucket_of(14min) < last && bucket_of(std::chrono::nanoseconds::max()) == last);
  CHECK(LatencyHistogram::upper_bound(last) > 24h);
}

BOOST_AUTO_TEST_CASE(a_quantile_is_at_most_a_bucket_too_high) {
  rpc::LatencyHistogram histogram;
  CHECK(histogram.quantile(0.5) == 0ns && histogram.count() == 0);
  for (int index = 1; index <= 1000; ++index) {
    histogram.add(index * 1us);
  }
  CHECK(histogram.count() == 1000 && histogram.sum() == 500'500us);
  for (const auto& [fraction, exact] : {std::pair(0.0, 1us), std::pair(0.5, 500us),
                                        std::pair(0.99, 990us), std::pair(1.0, 1000us)}) {
    CHECK(exact < histogram.quantile(fraction) && histogram.quantile(fraction) <= exact * 1.25);
  }
  CHECK(histogram.quantile(-1) == histogram.quantile(0));
  CHECK(histogram.quantile(2) == histogram.quantile(1));
  CHECK(histogram.quantile(std::numeric_limits<double>::quiet_NaN()) <= histogram.quantile(1));
}

ON_LISTENER_AND_GROUP(both_ends_count_each_call_once) {
  HeldCalls held;
  rpc::Server server = service.serve();
  held.attach(server);
  server.on(custom, [](const rpc::Request&) { throw std::runtime_error("always"); });
  const Future<void> ended = server.ended();
  const rpc::Channel channel = service.connect(0);
  const rpc::Channel other = service.connect(1);
  CHECK(echoes(channel, few) && echoes(channel, many) && echoes(other, few));
  CHECK_OUTCOME(channel.call(custom), handler_failed);
  CHECK_OUTCOME(channel.call(rpc::Method{99}), not_executed);
  Future<Message> cancelled = channel.call(hold);
  const HeldCall first = held.take();
  cancelled.cancel();
  CHECK_OUTCOME(cancelled, unknown);
  const Future<Message> pending = channel.call(hold);
  const HeldCall second = held.take();
  AWAIT(server.statistics().total.pending == 1);

  rpc::Statistics called = channel.statistics();
  constexpr std::uint64_t bytes = (few + many) * sizeof(int);
  CHECK_EQ(counts_of(called.total), Counts{1, 2, 1, 1, 1});
  CHECK_EQ(counts_of(called.by_method[echo]), Counts{0, 2, 0, 0, 0});
  CHECK_EQ(counts_of(called.by_method[hold]), Counts{1, 0, 0, 1, 0});
  CHECK_EQ(called.by_method.size(), 4U);
  CHECK_EQ(called.total.request_bytes, bytes);
  CHECK_EQ(called.total.reply_bytes, bytes);
  CHECK_EQ(called.total.latency.count(), 5U);
  BOOST_REQUIRE(called.by_peer.size() == 1);
  CHECK_EQ(called.by_peer[0].peer.name,
           service.is_on_group() ? "rank 0" : service.listener().address());
  CHECK_EQ(counts_of(called.by_peer[0].calls), counts_of(called.total));

  rpc::Statistics served = server.statistics();
  CHECK_EQ(counts_of(served.total), Counts{1, 3, 1, 1, 1});
  CHECK_EQ(counts_of(served.by_method[echo]), Counts{0, 3, 0, 0, 0});
  CHECK_EQ(counts_of(served.by_method[custom]), Counts{0, 0, 0, 0, 1});
  // A client must not be able to grow this map by calling unknown methods.
  CHECK_EQ(served.by_method.size(), 3U);
  CHECK_EQ(served.by_method[echo].latency.count(), 3U);
  // On a group, every member counts as connected.
  BOOST_REQUIRE(served.by_peer.size() == (service.is_on_group() ? 3 : 2));
  drop_idle_peers(served);
  std::ranges::sort(served.by_peer, {}, [](const auto& each) { return each.peer.name; });
  CHECK_EQ(counts_of(served.by_peer[0].calls), counts_of(called.total));
  CHECK_EQ(served.by_peer[0].calls.request_bytes, bytes);
  CHECK_EQ(served.by_peer[0].calls.reply_bytes, bytes);
  CHECK_EQ(counts_of(served.by_peer[1].calls), Counts{0, 1, 0, 0, 0});
}

ON_LISTENER_AND_GROUP(latency_covers_the_handler) {
  rpc::Server server = service.serve();
  server.on(custom, [timer = service.server_runtime().timer()](const rpc::Request&) {
    return timer.sleep_for(30ms).then([] { return rpc::Reply(); });
  });
  const rpc::Channel channel = service.connect();
  const TimePoint start = TimePoint::clock::now();
  channel.call(custom).get();
  AWAIT(server.statistics().total.pending == 0);
  const auto elapsed = TimePoint::clock::now() - start;
  for (rpc::Statistics statistics : {channel.statistics(), server.statistics()}) {
    drop_idle_peers(statistics);
    for (const auto* calls :
         {&statistics.total, &statistics.by_method[custom], &statistics.by_peer.at(0).calls}) {
      CHECK(30ms <= calls->latency.sum() && calls->latency.sum() <= elapsed);
      CHECK(calls->latency.quantile(0.5) > 30ms);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
