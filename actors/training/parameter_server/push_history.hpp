#pragma once

#include "actors/training/parameter_server/protocol.hpp"
#include "actors/training/parameter_server/record.hpp"

#include <cstdint>
#include <map>
#include <set>

namespace antiphon::ps::internal {

/// Which pushes of each worker a table contains. It is saved and replicated with the rows, so that
/// a repeated push is recognised, and a missing push is counted, after any takeover.
class PushHistory {
 public:
  /// Forgets the pushes that the worker has finished with. Returns how many of those were
  /// acknowledged but are not in the table.
  std::uint64_t advance(const Progress& progress);
  /// False for a push that has been applied, or that its worker has given up.
  [[nodiscard]] bool is_new(const Progress& push) const;
  /// Records that the table contains `push`.
  void add(const Progress& push);

  /// The first step of `worker`, from `step` on, that is still to come.
  [[nodiscard]] std::uint64_t next_step(WorkerId worker, std::uint64_t step) const;
  /// The step after the highest that any worker has pushed.
  [[nodiscard]] std::uint64_t end_step() const noexcept { return end_step_; }
  [[nodiscard]] std::uint64_t lost() const noexcept { return lost_; }
  [[nodiscard]] std::uint64_t lost(WorkerId worker) const;

  void write(RecordWriter& writer) const;
  [[nodiscard]] static PushHistory read(RecordReader& reader);

 private:
  struct Entry {
    std::uint64_t finished = 0;
    std::uint64_t acknowledged = 0;
    std::uint64_t lost = 0;
    std::uint64_t last_use = 0;
    std::set<std::uint64_t> applied;  ///< From `finished` on.
  };

  Entry& entry_of(WorkerId worker);

  std::map<WorkerId, Entry> entries_;
  std::uint64_t end_step_ = 0;
  std::uint64_t lost_ = 0;
  std::uint64_t uses_ = 0;
};

}  // namespace antiphon::ps::internal
