#include <antiphon/metrics.hpp>
#include <antiphon/parameter_server/table.hpp>
#include <antiphon/rpc/statistics.hpp>

#include "tests/support/check.hpp"

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

bool has_line(const Metrics& metrics, const std::string& line) {
  return metrics.prometheus_text().find('\n' + line + '\n') != std::string::npos;
}

BOOST_AUTO_TEST_SUITE(metrics)

BOOST_AUTO_TEST_CASE(sources_share_a_family_and_equal_labels_are_summed) {
  Metrics metrics;
  metrics.add(Counters{.bytes_sent = 5, .unmatched_messages = 2}, {{"rank", "0"}});
  metrics.add(Counters{.bytes_sent = 7}, {{"rank", "1"}});
  metrics.add(Counters{.bytes_sent = 1}, {{"rank", "1"}});
  metrics.add(ps::ShardStatistics{.rows = 9});
  CHECK(has_line(metrics, R"(antiphon_sent_bytes_total{rank="0"} 5)"));
  CHECK(has_line(metrics, R"(antiphon_sent_bytes_total{rank="1"} 8)"));
  CHECK(has_line(metrics, R"(antiphon_unmatched_messages{rank="0"} 2)"));
  CHECK(has_line(metrics, "antiphon_ps_rows 9"));
  const std::string text = metrics.prometheus_text();
  const std::string type = "# TYPE antiphon_sent_bytes_total counter";
  CHECK(has_line(metrics, type) && text.find(type) == text.rfind(type));
}

BOOST_AUTO_TEST_CASE(a_histogram_is_cumulative_and_in_seconds) {
  rpc::Statistics statistics;
  for (const std::chrono::nanoseconds duration :
       {100ns, 300ns, 511ns, 513ns, 3'600'000'000'000ns}) {
    statistics.total.latency.add(duration);
  }
  Metrics metrics;
  metrics.add(statistics);
  std::map<double, int> buckets;
  std::istringstream lines(metrics.prometheus_text());
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("antiphon_rpc_latency_seconds_bucket")) {
      buckets[std::stod(line.substr(line.find('"') + 1))] = std::stoi(line.substr(line.rfind(' ')));
    }
  }
  BOOST_REQUIRE_EQUAL(buckets.size(), 33U);
  CHECK(buckets.at(256e-9) == 1 && buckets.at(512e-9) == 3 && buckets.at(1024e-9) == 4);
  CHECK(buckets.rbegin()->second == 5 && std::next(buckets.rbegin())->second == 4);
  CHECK(has_line(metrics, "antiphon_rpc_latency_seconds_count 5"));
}

BOOST_AUTO_TEST_CASE(a_peer_s_name_cannot_break_the_format) {
  rpc::Statistics statistics;
  statistics.by_peer.emplace_back().peer.name = "a\"} 1\nb\xFF\xC3\xA9";
  statistics.by_method[rpc::Method(3)].succeeded = 2;
  Metrics metrics;
  metrics.add(statistics);
  CHECK(has_line(metrics, R"(antiphon_rpc_peer_pending_calls{peer="a\"} 1\\nb\\xffé"} 0)"));
  CHECK(has_line(metrics, R"(antiphon_rpc_method_calls_total{method="3",outcome="succeeded"} 2)"));
}

BOOST_AUTO_TEST_CASE(a_label_s_name_is_checked) {
  for (const std::string name : {"", "job-name", "1st", "__own", "le", "peer"}) {
    CHECK_FAILS([&] { Metrics().add(Counters(), {{name, "x"}}); }, invalid_argument,
                '"' + name + '"');
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
