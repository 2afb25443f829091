#pragma once

#include "actors/collectives/execution.hpp"
#include "actors/collectives/staged_wire.hpp"
#include "actors/routing/job.hpp"
#include "transport/stored_frame.hpp"

#include <map>
#include <optional>
#include <set>

namespace antiphon {

/// The execution of a collective that does not ride on its agreement, as a job for a worker.
///
/// A chunk is used where it lies if its step is due, as nearly all are. One that comes early is
/// set aside, so that it holds up nothing behind it; the window bounds how many can.
class BulkJob final : public Job, private Wire {
 public:
  /// `collective` must last until the job has been abandoned.
  BulkJob(Router& router, const std::shared_ptr<CollectiveOperation>& collective,
          Arithmetic arithmetic);

  /// Whether peers can read the buffers in place.
  [[nodiscard]] bool can_lend() const noexcept { return can_lend_; }
  /// Once the ranks agree. Until then it only sets aside the chunks of those that knew first.
  void start(Algorithm algorithm);
  /// Has the job fail with `error` if it needs anything more from `peer`.
  void give_up_on(int peer, const Error& error);

  [[nodiscard]] bool started() const noexcept { return algorithm_.has_value(); }
  [[nodiscard]] std::optional<int> awaited_rank() const noexcept {
    return execution_ ? execution_->awaited_rank() : std::nullopt;
  }

 private:
  /// By peer and segment, each in the order of arrival.
  using EarlyChunks = std::multimap<std::pair<int, std::uint64_t>, StoredFrame>;

  /// A port that had a chunk of this job's at its front after so many frames.
  struct Sighting {
    Port* port;
    std::uint64_t frames_taken;
  };

  bool lend_operands();
  Progress advance() override;
  void note_chunk(Port& port) override;
  void set_aside_unused_chunks();

  bool has_room(int rank, std::size_t bytes) override {
    return has_room_on(members_.peer(rank), bytes);
  }
  bool send(int rank, std::uint64_t segment, Bytes data, bool stays) override;
  std::optional<Bytes> receive(int rank, std::uint64_t segment, MutableBytes place) override;
  MutableBytes reusable(int rank) override;
  bool release(int rank) override;

  const CollectiveOperation& collective_;
  const Members& members_;
  Arithmetic arithmetic_;
  bool can_lend_;
  std::optional<StagedWire> staged_wire_;
  std::optional<Algorithm> algorithm_;
  std::optional<Execution> execution_;
  std::vector<Sighting> sightings_;
  EarlyChunks early_;
  /// What `receive` last gave: an early chunk, or the end for the one on the link.
  EarlyChunks::iterator in_use_;
  std::set<int> spoiled_;  ///< Peers that ended a loan while it was being read.
  std::map<int, Error> given_up_;
};

}  // namespace antiphon
