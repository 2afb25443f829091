#include "actors/collectives/bulk_job.hpp"

#include <algorithm>

namespace antiphon {

BulkJob::BulkJob(Router& router, Context context, const Operands& operands)
    : Job(router, {true, context}, std::nullopt),
      operands_(operands),
      can_lend_(router.all_share_memory() && lend(operands.output) &&
                (operands.input.data() == operands.output.data() || lend(operands.input))) {}

void BulkJob::start(const Schedule& schedule, const Pipeline& pipeline, bool lends) {
  if (!lends) {
    end_loans();  // Any other schedule overwrites what it has sent.
  }
  execution_.emplace(schedule, operands_, pipeline);
  wake();
}

void BulkJob::give_up_on(int peer, const Error& error) {
  given_up_.try_emplace(peer, error);
  wake();
}

Progress BulkJob::advance() {
  const Progress progress = execution_ ? execution_->advance(*this) : Progress::blocked;
  if (progress == Progress::blocked) {
    set_aside_unused_chunks();
  }
  sightings_.clear();
  return progress;
}

void BulkJob::note_chunk(Port& port) { sightings_.push_back({&port, port.frames_taken()}); }

// Only those that were there before the execution had its chance: a later one may well be due.
void BulkJob::set_aside_unused_chunks() {
  for (const auto [port, frames_taken] : sightings_) {
    if (const Frame* chunk = port->frames_taken() == frames_taken ? port->peek() : nullptr) {
      early_.push_back({port->peer(), head_of<ChunkHead>(*chunk).segment, StoredFrame(*chunk)});
      port->pop();
    }
  }
}

bool BulkJob::send(int peer, std::uint64_t segment, Bytes data) {
  return send_chunk(peer, segment, data);
}

std::optional<Bytes> BulkJob::receive(int peer, std::uint64_t segment) {
  if (!spoiled_.contains(peer)) {
    in_use_ = std::ranges::find_if(early_, [&](const EarlyChunk& chunk) {
      return chunk.peer == peer && chunk.segment == segment;
    });
    if (in_use_ != early_.end()) {
      return data_of(peer, in_use_->frame.frame());
    }
    if (const Frame* chunk = own_chunk(peer);
        chunk != nullptr && head_of<ChunkHead>(*chunk).segment == segment) {
      return data_of(peer, *chunk);
    }
  }
  if (const auto gone = given_up_.find(peer); gone != given_up_.end()) {
    throw Error(gone->second);
  }
  return std::nullopt;
}

bool BulkJob::release(int peer) {
  Port& port = router().port(peer);
  const bool is_early = in_use_ != early_.end();
  const bool valid = read_was_valid(peer, is_early ? in_use_->frame.frame() : *port.peek());
  if (is_early) {
    early_.erase(in_use_);
  } else {
    port.pop();
  }
  if (!valid) {
    spoiled_.insert(peer);
    wake();  // The peer may have said why already.
  }
  return valid;
}

}  // namespace antiphon
