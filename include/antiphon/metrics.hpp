#pragma once

#include <antiphon/diagnostics.hpp>
#include <antiphon/export.hpp>

#include <map>
#include <memory>
#include <string>

namespace antiphon {

namespace rpc {
struct Statistics;
}
namespace ps {
struct ShardStatistics;
}

/// Turns counters and statistics into Prometheus's text format. Make a new object for each scrape.
class ANTIPHON_API Metrics {
 public:
  /// Names and values that are put on each series, such as `{{"rank", "3"}}`.
  using Labels = std::map<std::string, std::string>;

  Metrics();
  Metrics(Metrics&& other) noexcept;
  Metrics& operator=(Metrics&& other) noexcept;
  ~Metrics();

  /// Adds the series of `counters`. Values that are added with the same labels are summed. Throws
  /// `ErrorCode::invalid_argument` if a label's name is not valid in Prometheus, or is `le`,
  /// `method`, `outcome` or `peer`. In a label's value, backslashes, control characters and invalid
  /// UTF-8 are escaped.
  void add(const Counters& counters, const Labels& labels = {});
  /// Adds `antiphon_rpc_*` for all calls, `antiphon_rpc_method_*` for each method, and
  /// `antiphon_rpc_peer_*` for each connected peer. Peers with the same name are summed. Each
  /// method and peer adds about 40 series. The histograms' bounds double, from 256 ns to 550 s.
  void add(const rpc::Statistics& statistics, const Labels& labels = {});
  /// Adds `antiphon_ps_*`.
  void add(const ps::ShardStatistics& statistics, const Labels& labels = {});

  /// The body of a reply to a scrape, whose content type is `text/plain; version=0.0.4`.
  [[nodiscard]] std::string prometheus_text() const;

 private:
  struct Registry;
  std::unique_ptr<Registry> registry_;
};

}  // namespace antiphon
