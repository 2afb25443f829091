#include "actors/training/parameter_server/push_history.hpp"

#include <algorithm>
#include <iterator>
#include <vector>

namespace antiphon::ps::internal {
namespace {

/// Beyond this many workers, the one that has been silent for longest is forgotten.
constexpr std::size_t max_remembered_workers = 16384;

}  // namespace

PushHistory::Entry& PushHistory::entry_of(WorkerId worker) {
  if (entries_.size() >= max_remembered_workers && !entries_.contains(worker)) {
    entries_.erase(std::ranges::min_element(entries_, {},
                                            [](const auto& each) { return each.second.last_use; }));
  }
  Entry& entry = entries_[worker];
  entry.last_use = ++uses_;
  return entry;
}

std::uint64_t PushHistory::advance(const Progress& progress) {
  Entry& entry = entry_of(progress.worker);
  if (progress.finished <= entry.finished) {
    return 0;
  }
  const auto end = entry.applied.lower_bound(progress.finished);
  const std::uint64_t expected =
      entry.acknowledged + static_cast<std::uint64_t>(std::distance(entry.applied.begin(), end));
  const std::uint64_t lost = progress.acknowledged - std::min(progress.acknowledged, expected);
  entry.applied.erase(entry.applied.begin(), end);
  entry.finished = progress.finished;
  entry.acknowledged = progress.acknowledged;
  entry.lost += lost;
  lost_ += lost;
  return lost;
}

bool PushHistory::is_new(const Progress& push) const {
  const auto found = entries_.find(push.worker);
  return found == entries_.end() ||
         (push.step >= found->second.finished && !found->second.applied.contains(push.step));
}

void PushHistory::add(const Progress& push) {
  entry_of(push.worker).applied.insert(push.step);
  end_step_ = std::max(end_step_, push.step + 1);
}

std::uint64_t PushHistory::next_step(WorkerId worker, std::uint64_t step) const {
  if (const auto found = entries_.find(worker); found != entries_.end()) {
    step = std::max(step, found->second.finished);
    while (found->second.applied.contains(step)) {
      ++step;
    }
  }
  return step;
}

std::uint64_t PushHistory::lost(WorkerId worker) const {
  const auto found = entries_.find(worker);
  return found == entries_.end() ? 0 : found->second.lost;
}

void PushHistory::write(RecordWriter& writer) const {
  writer.add(end_step_).add(lost_).add(uses_).add(std::uint64_t{entries_.size()});
  for (const auto& [worker, entry] : entries_) {
    writer.add(worker).add(entry.finished).add(entry.acknowledged).add(entry.lost);
    const std::vector applied(entry.applied.begin(), entry.applied.end());
    writer.add(entry.last_use).add_list(std::span(applied));
  }
}

PushHistory PushHistory::read(RecordReader& reader) {
  PushHistory history;
  history.end_step_ = reader.read<std::uint64_t>();
  history.lost_ = reader.read<std::uint64_t>();
  history.uses_ = reader.read<std::uint64_t>();
  for (auto count = reader.read<std::uint64_t>(); count > 0; --count) {
    Entry& entry = history.entries_[reader.read<WorkerId>()];
    entry.finished = reader.read<std::uint64_t>();
    entry.acknowledged = reader.read<std::uint64_t>();
    entry.lost = reader.read<std::uint64_t>();
    entry.last_use = reader.read<std::uint64_t>();
    const auto applied = reader.read_list<std::uint64_t>();
    entry.applied.insert(applied.begin(), applied.end());
  }
  return history;
}

}  // namespace antiphon::ps::internal
