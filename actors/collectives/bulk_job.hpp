#pragma once

#include "actors/collectives/execution.hpp"
#include "actors/routing/job.hpp"

#include <list>
#include <map>
#include <optional>
#include <set>

namespace antiphon {

/// A large collective's execution, as a job for a worker.
///
/// A chunk is used where it lies if its step is due, as nearly all are. One that comes early is
/// set aside, so that it holds up nothing behind it; the window bounds how many can.
class BulkJob final : public Job, private Wire {
 public:
  BulkJob(Router& router, Context context, const Operands& operands);

  /// Whether peers can read the buffers in place.
  [[nodiscard]] bool can_lend() const noexcept { return can_lend_; }
  /// Once the ranks agree. Until then it only sets aside the chunks of those that knew first.
  void start(const Schedule& schedule, const Pipeline& pipeline, bool lends);
  /// Has the job fail with `error` if it needs anything more from `peer`.
  void give_up_on(int peer, const Error& error);

  [[nodiscard]] bool started() const noexcept { return execution_.has_value(); }
  [[nodiscard]] const Operands& operands() const noexcept { return operands_; }
  [[nodiscard]] std::optional<int> awaited_peer() const noexcept {
    return execution_ ? execution_->awaited_peer() : std::nullopt;
  }

 private:
  struct EarlyChunk {
    int peer;
    std::uint64_t segment;
    StoredFrame frame;
  };

  /// A port that had a chunk of this job's at its front after so many frames.
  struct Sighting {
    Port* port;
    std::uint64_t frames_taken;
  };

  Progress advance() override;
  void note_chunk(Port& port) override;
  void set_aside_unused_chunks();

  bool send(int peer, std::uint64_t segment, Bytes data) override;
  std::optional<Bytes> receive(int peer, std::uint64_t segment) override;
  bool release(int peer) override;

  Operands operands_;
  bool can_lend_;
  std::optional<Execution> execution_;
  std::vector<Sighting> sightings_;
  std::list<EarlyChunk> early_;
  /// What `receive` last gave: an early chunk, or the end for the one on the link.
  std::list<EarlyChunk>::iterator in_use_;
  std::set<int> spoiled_;  ///< Peers that ended a loan while it was being read.
  std::map<int, Error> given_up_;
};

}  // namespace antiphon
