#include <antiphon/metrics.hpp>
#include <antiphon/parameter_server/table.hpp>
#include <antiphon/rpc/statistics.hpp>

#include "runtime/system/text.hpp"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <stdexcept>

namespace antiphon {

struct Metrics::Registry : prometheus::Registry {};

namespace {

/// Adds series that share their labels and the beginning of their names.
class Series {
 public:
  Series(prometheus::Registry& registry, std::string prefix, const Metrics::Labels& labels)
      : registry_(&registry), prefix_(std::move(prefix)) {
    for (const auto& [name, value] : labels) {
      if (!is_allowed(name)) {
        throw Error(
            ErrorCode::invalid_argument, "Metrics::add",
            fmt::format("a label cannot be named {:?}; use letters, digits and underscores, "
                        "without a leading digit or __, and none of le, method, outcome and peer",
                        name));
      }
      labels_[name] = escaped(value);  // Prometheus rejects a scrape that is not UTF-8.
    }
  }

  /// A copy with one more label, and `infix` after the prefix.
  [[nodiscard]] Series with(const char* infix, const char* label, const std::string& value) const {
    Series result = *this;
    result.prefix_ += infix;
    result.labels_[label] = escaped(value);
    return result;
  }

  void counter(const std::string& name, const char* help, std::uint64_t value) const {
    family(prometheus::BuildCounter(), name + "_total", help)
        .Add(labels_)
        .Increment(static_cast<double>(value));
  }

  void gauge(const char* name, const char* help, std::uint64_t value) const {
    family(prometheus::BuildGauge(), name, help).Add(labels_).Increment(static_cast<double>(value));
  }

  /// It has one bucket for each doubling, since each bucket is a series.
  void histogram(const char* name, const char* help, const rpc::LatencyHistogram& latency) const {
    using Seconds = std::chrono::duration<double>;
    constexpr std::size_t per_doubling = 4;
    std::vector<double> bounds;
    std::vector<double> counts{0};
    for (std::size_t bucket = 0; const std::uint64_t count : latency.buckets()) {
      counts.back() += static_cast<double>(count);
      if (bucket % per_doubling == 0 && bucket + 1 < rpc::LatencyHistogram::bucket_count) {
        bounds.push_back(Seconds(rpc::LatencyHistogram::upper_bound(bucket)).count());
        counts.push_back(0);
      }
      ++bucket;
    }
    family(prometheus::BuildHistogram(), name, help)
        .Add(labels_, bounds)
        .ObserveMultiple(counts, Seconds(latency.sum()).count());
  }

 private:
  static bool is_allowed(const std::string& label) try {
    const prometheus::Family<prometheus::Counter> checked("any", "", {{label, ""}});
    return label != "le" && label != "method" && label != "outcome" && label != "peer";
  } catch (const std::invalid_argument&) {
    return false;
  }

  template <class Kind>
  [[nodiscard]] prometheus::Family<Kind>& family(prometheus::detail::Builder<Kind> builder,
                                                 const std::string& name, const char* help) const {
    return builder.Name(prefix_ + name).Help(help).Register(*registry_);
  }

  prometheus::Registry* registry_;
  std::string prefix_;
  Metrics::Labels labels_;
};

void add_calls(const Series& series, const rpc::CallStatistics& calls) {
  for (const auto& [outcome, count] : {std::pair{"succeeded", calls.succeeded},
                                       {"not_executed", calls.not_executed},
                                       {"unknown", calls.unknown},
                                       {"handler_failed", calls.handler_failed}}) {
    series.with("", "outcome", outcome).counter("calls", "Calls that have ended.", count);
  }
  series.gauge("pending_calls", "Calls that have not ended.", calls.pending);
  series.counter("request_bytes", "Bytes of requests.", calls.request_bytes);
  series.counter("reply_bytes", "Bytes of replies.", calls.reply_bytes);
  series.histogram("latency_seconds", "Durations of the calls that have ended.", calls.latency);
}

}  // namespace

Metrics::Metrics() : registry_(std::make_unique<Registry>()) {}
Metrics::Metrics(Metrics&& other) noexcept = default;
Metrics& Metrics::operator=(Metrics&& other) noexcept = default;
Metrics::~Metrics() = default;

void Metrics::add(const Counters& counters, const Labels& labels) {
  const Series series(*registry_, "antiphon_", labels);
  series.counter("operations_started", "Operations started.", counters.operations_started);
  series.counter("operations_succeeded", "Operations that ended without a fault.",
                 counters.operations_succeeded);
  series.counter("operations_failed", "Operations that failed.", counters.operations_failed);
  series.counter("sent_frames", "Frames sent to other ranks.", counters.frames_sent);
  series.counter("received_frames", "Frames received from other ranks.", counters.frames_received);
  series.counter("sent_bytes", "Bytes sent to other ranks.", counters.bytes_sent);
  series.counter("received_bytes", "Bytes received from other ranks.", counters.bytes_received);
  series.gauge("unmatched_messages", "Messages waiting for a receive.",
               counters.unmatched_messages);
  series.gauge("unmatched_bytes", "Bytes of messages waiting for a receive.",
               counters.unmatched_bytes);
  series.counter("send_stalls", "Times that a receiver's full backlog made sends wait.",
                 counters.send_stalls);
  series.counter("ranks_lost", "Ranks that were lost.", counters.ranks_lost);
  series.counter("nccl_operations", "Operations given to NCCL.", counters.nccl_operations);
  series.counter("cuda_ipc_bytes", "Bytes sent by CUDA IPC.", counters.cuda_ipc_bytes);
}

void Metrics::add(const rpc::Statistics& statistics, const Labels& labels) {
  const Series series(*registry_, "antiphon_rpc_", labels);
  add_calls(series, statistics.total);
  for (const auto& [method, calls] : statistics.by_method) {
    add_calls(series.with("method_", "method", std::to_string(method.value)), calls);
  }
  for (const auto& [peer, calls] : statistics.by_peer) {
    add_calls(series.with("peer_", "peer", peer.name), calls);
  }
}

void Metrics::add(const ps::ShardStatistics& statistics, const Labels& labels) {
  const Series series(*registry_, "antiphon_ps_", labels);
  series.gauge("rows", "Rows of all sparse tables.", statistics.rows);
  series.counter("updates", "Pushes applied.", statistics.updates);
  series.counter("lost_updates", "Acknowledged pushes lost when a server took over.",
                 statistics.lost_updates);
  series.counter("evicted_rows", "Rows evicted.", statistics.evicted_rows);
  series.counter("checkpoints", "Checkpoints written.", statistics.checkpoints);
  series.gauge("workers", "Connected workers that may push.", statistics.workers);
  series.gauge("is_primary", "1 if this server answers the workers.",
               statistics.is_primary ? 1 : 0);
  series.gauge("is_replicated", "1 if both replicas have every acknowledged push.",
               statistics.is_replicated ? 1 : 0);
}

std::string Metrics::prometheus_text() const {
  return prometheus::TextSerializer().Serialize(registry_->Collect());
}

}  // namespace antiphon
