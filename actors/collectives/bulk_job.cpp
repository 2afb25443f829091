#include "actors/collectives/bulk_job.hpp"

#include <utility>

namespace antiphon {

BulkJob::BulkJob(Router& router, const std::shared_ptr<CollectiveOperation>& collective,
                 Arithmetic arithmetic)
    : Job(router, {true, collective->context}, std::nullopt),
      collective_(*collective),
      members_(*collective->team),
      arithmetic_(std::move(arithmetic)),
      can_lend_(!collective->operands.is_staged && lend_operands()) {
  if (collective->operands.is_staged && collective->gpu) {
    Staging& staging = stage(collective);
    arithmetic_.processor = staging.processor();
    staged_wire_.emplace(static_cast<Wire&>(*this), staging);
  }
}

bool BulkJob::lend_operands() {
  const auto lends = [this](const Region& memory) {
    const std::byte* const data = memory.find(0, memory.size());
    return memory.size() == 0 || (data != nullptr && lend({data, memory.size()}));
  };
  const Operands& operands = collective_.operands;
  bool possible =
      may_lend(collective_) && lends(operands.output.memory) &&
      (operands.input.memory.same_as(operands.output.memory) || lends(operands.input.memory));
  for (int rank = 0; possible && rank < members_.size(); ++rank) {
    possible = rank == members_.rank() || router().shares_memory_with(members_.peer(rank));
  }
  return possible;
}

void BulkJob::start(Algorithm algorithm) {
  if (algorithm != Algorithm::lending) {
    end_loans();  // Any other schedule may overwrite what it has sent.
  }
  algorithm_ = algorithm;
  wake();
}

void BulkJob::give_up_on(int peer, const Error& error) {
  given_up_.try_emplace(peer, error);
  wake();
}

Progress BulkJob::advance() {
  if (algorithm_ && !execution_) {
    // Here, so that a want of memory fails this job alone.
    const Plan plan = plan_for(collective_, arithmetic_, *algorithm_, router().settings());
    execution_.emplace(collective_.operands, std::move(arithmetic_), plan, weak_from_this());
  }
  const Progress progress = !execution_    ? Progress::blocked
                            : staged_wire_ ? staged_wire_->advance(*execution_)
                                           : execution_->advance(*this);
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
    if (const Frame* chunk =
            port->frames_taken() == frames_taken ? port->read_body(nullptr, {}) : nullptr) {
      early_.emplace(std::pair(port->peer(), header_of<ChunkHeader>(*chunk).segment), *chunk);
      port->pop();
      wake();  // It may be due after all, if its last bytes came only now.
    }
  }
}

bool BulkJob::send(int rank, std::uint64_t segment, Bytes data, bool stays) {
  return send_chunk(members_.peer(rank), segment, data, stays);
}

std::optional<Bytes> BulkJob::receive(int rank, std::uint64_t segment, MutableBytes place) {
  const int peer = members_.peer(rank);
  if (!spoiled_.contains(peer)) {
    in_use_ = early_.lower_bound({peer, segment});
    if (in_use_ != early_.end() && in_use_->first == std::pair(peer, segment)) {
      return data_of(peer, in_use_->second.frame());
    }
    in_use_ = early_.end();
    if (const Frame* header = own_chunk(peer);
        header != nullptr && header_of<ChunkHeader>(*header).segment == segment) {
      const Frame* chunk = whole_chunk(peer, place);
      return chunk != nullptr ? std::optional(data_of(peer, *chunk)) : std::nullopt;
    }
  }
  if (const auto gone = given_up_.find(peer); gone != given_up_.end()) {
    throw Error(gone->second);
  }
  return std::nullopt;
}

MutableBytes BulkJob::reusable(int rank) {
  return in_use_ == early_.end() ? router().port(members_.peer(rank)).link().reusable_body()
                                 : MutableBytes();
}

bool BulkJob::release(int rank) {
  const int peer = members_.peer(rank);
  Port& port = router().port(peer);
  const bool is_early = in_use_ != early_.end();
  const bool valid = read_was_valid(peer, is_early ? in_use_->second.frame() : *port.peek());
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
