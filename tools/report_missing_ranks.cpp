#include "runtime/system/text.hpp"
#include "tools/flight_records.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <tuple>

namespace antiphon::tools {
namespace {

/// Shorter times mean nothing: ranks save every two seconds, and clocks may differ a little.
constexpr double significant_seconds = 5;

std::string seconds(double count) { return seconds_text(std::chrono::duration<double>(count)); }

std::string ranks_text(const std::vector<std::size_t>& ranks) {
  return fmt::format("rank{} {}", ranks.size() > 1 ? "s" : "", fmt::join(ranks, ", "));
}

/// "pending for 41.5 s", "failed: ...", "succeeded" or "ended"
std::string outcome_of(const SavedOperation& operation) {
  return operation.state == "pending"  ? "pending for " + seconds(operation.age)
         : operation.state == "failed" ? "failed: " + operation.error
                                       : operation.state;
}

std::string process_text(const FlightRecord& record) {
  return fmt::format("world rank {}, process {} on {}", record.rank, record.pid, record.host);
}

bool is_stuck_or_failed(const SavedOperation& operation) {
  return operation.state == "failed" ||
         (operation.state == "pending" && operation.age > significant_seconds);
}

/// Whether the rank that has the record `other` has called `collective`. Collectives on a key have
/// no number, so one that has succeeded is taken for an earlier one.
bool shows_call_of(const SavedOperation& collective, const SavedOperation& other) {
  return collective.context == other.context && other.number >= collective.number &&
         (collective.number != 0 || other.state != "succeeded");
}

class Report {
 public:
  explicit Report(const FlightRecords& records) : records_(records) {
    for (const auto& [id, record] : records) {
      latest_time_ = std::max(latest_time_, record.saved);
    }
  }

  /// Of the collectives of one group or key, only the first counts: the others wait behind it.
  void add(const FlightRecord& record) {
    std::set<std::uint64_t> contexts;
    for (const SavedOperation& operation : record.operations) {
      if (!is_stuck_or_failed(operation)) {
        continue;
      }
      const auto group = record.members.find(operation.context);
      if (!operation.number || group == record.members.end()) {
        add_own_operation(record, operation);
      } else if (contexts.insert(operation.context).second) {
        add_collective(operation, group->second);
      }
    }
  }

  [[nodiscard]] std::string text() const {
    const std::string body = collectives_ + own_operations_;
    return fmt::format(
        "Read the flight records of {} rank{}.\n{}", records_.size(),
        records_.size() > 1 ? "s" : "",
        body.empty() ? "\nNo operation has failed, or been pending for five seconds.\n" : body);
  }

 private:
  [[nodiscard]] const FlightRecord* find(ProcessId id) const {
    const auto found = records_.find(id);
    return found != records_.end() ? &found->second : nullptr;
  }

  void add_collective(const SavedOperation& collective, const std::vector<ProcessId>& members) {
    if (!reported_.emplace(collective.context, collective.number, members).second) {
      return;
    }
    const auto matches = [&](const auto& other) { return shows_call_of(collective, other); };
    std::vector<std::size_t> callers;
    std::string missing;
    for (std::size_t rank = 0; rank < members.size(); ++rank) {
      const FlightRecord* const member = find(members[rank]);
      if (member != nullptr && std::ranges::any_of(member->operations, matches)) {
        callers.push_back(rank);
        missing += is_stale(*member)
                       ? describe("called it, then stopped saving", rank, members[rank])
                       : "";
      } else {
        missing += describe("missing", rank, members[rank]);
      }
    }
    collectives_ +=
        fmt::format("\n{}, in a group of {}\n  {}\n  called by: {}\n{}", collective.call,
                    members.size(), outcome_of(collective), ranks_text(callers), missing);
  }

  void add_own_operation(const FlightRecord& record, const SavedOperation& operation) {
    own_operations_ += fmt::format("\n{}, on {}\n  {}\n", operation.call, process_text(record),
                                   outcome_of(operation));
    const auto group = record.members.find(operation.context);
    if (const auto peer = operation.peer;
        peer && group != record.members.end() && *peer < group->second.size()) {
      own_operations_ += describe("peer", *peer, group->second[*peer]);
    }
  }

  [[nodiscard]] bool is_stale(const FlightRecord& record) const {
    return latest_time_ - record.saved > significant_seconds;
  }

  /// Says where the process `id` is, and what it did last.
  [[nodiscard]] std::string describe(const char* role, std::size_t rank, ProcessId id) const {
    const FlightRecord* const record = find(id);
    if (record == nullptr) {
      return fmt::format("  {}: rank {}, which has no flight record in this folder\n", role, rank);
    }
    std::string lines = fmt::format("  {}: rank {} ({})\n", role, rank, process_text(*record));
    const auto last = std::ranges::min_element(record->operations.rbegin(),
                                               record->operations.rend(), {}, &SavedOperation::age);
    lines += record->operations.empty() ? "    it has made no call\n"
                                        : fmt::format("    its latest recorded call: {}, {}\n",
                                                      last->call, outcome_of(*last));
    if (is_stale(*record)) {
      lines += fmt::format(
          "    it stopped saving {} before the newest record, so it has exited or is frozen\n",
          seconds(latest_time_ - record->saved));
    }
    return lines;
  }

  const FlightRecords& records_;
  double latest_time_ = 0;
  /// The parts of one `split` can have the same context, so the members are compared too.
  std::set<std::tuple<std::uint64_t, std::optional<std::uint64_t>, std::vector<ProcessId>>>
      reported_;
  std::string collectives_;
  std::string own_operations_;
};

}  // namespace

std::string report_missing_ranks(const FlightRecords& records) {
  Report report(records);
  for (const auto& [id, record] : records) {
    report.add(record);
  }
  return report.text();
}

}  // namespace antiphon::tools
