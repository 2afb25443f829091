#include "actors/nccl/launches.hpp"

#include "actors/routing/router.hpp"

#include <algorithm>
#include <ranges>

namespace antiphon {

Launches::Launches(Router& router, Loop& loop, Journal& journal,
                   std::shared_ptr<const Members> world, std::shared_ptr<CompletionPool> pool)
    : router_(router),
      loop_(loop),
      journal_(journal),
      world_(std::move(world)),
      order_(router.rank()),
      communicators_(std::move(pool)) {}

const Clique& Launches::clique_from(int sender, int receiver) {
  Clique& clique = pairs_[{sender, receiver}];
  if (!clique.team) {
    clique = {mix(mix(mix(0, "messages"), static_cast<std::uint64_t>(sender)),
                  static_cast<std::uint64_t>(receiver)),
              world_->with_members({sender, receiver})};
  }
  return clique;
}

std::uint64_t Launches::identity_of(const Operation& operation) noexcept {
  const GpuCall* const call = operation.gpu.get();
  return call != nullptr && call->nccl() && communicators_.claim(call->gpu())
             ? call->nccl()->identity_of(call->gpu().identity())
             : 0;
}

Card Launches::card_for(const Operation& operation, const Clique& clique) noexcept {
  return {identity_of(operation), communicators_.generation_of(clique.id), ++cards_given_};
}

std::optional<Terms> Launches::terms_of(const Clique& clique, std::span<const Card> cards) {
  const auto last_peer = static_cast<std::uint64_t>(clique.team->peer(clique.team->size() - 1));
  Terms terms{.clique = clique, .id = (last_peer << 32U) | cards.back().number};
  std::vector<std::uint64_t> gpus;
  gpus.reserve(cards.size());
  for (const Card& card : cards) {
    terms.generation = std::max(terms.generation, card.generation);
    terms.gpus = mix(terms.gpus, gpus.emplace_back(card.gpu));
  }
  std::ranges::sort(gpus);
  const bool is_possible = gpus.front() != 0 && std::ranges::adjacent_find(gpus) == gpus.end();
  return is_possible ? std::optional(std::move(terms)) : std::nullopt;
}

std::shared_ptr<Launch> Launches::begin(Terms terms, std::shared_ptr<Operation> operation,
                                        Launch::MakeCargo make_cargo, Job::OnFinished on_finished) {
  expect(!by_id_.contains(terms.id), "two launches have the same id");
  auto launch = std::make_shared<Launch>(*this, router_, std::move(terms), std::move(operation),
                                         std::move(make_cargo));
  launch->begin(std::move(on_finished));
  return launch;
}

void Launches::on_frame(int peer, const Frame& frame) {
  if (header_of<FrameKind>(frame) == FrameKind::nccl_off) {
    on_off(frame);
    return;
  }
  const auto note = header_of<NoteHead>(frame);
  const auto found = by_id_.find(note.subject);
  if (found == by_id_.end()) {
    return;  // It has failed here, and the peer has been told.
  }
  Launch& launch = *found->second;
  if (note.kind == FrameKind::nccl_stamp) {
    launch.decide(note.value);
  } else if (note.kind == FrameKind::nccl_done) {
    launch.on_done(peer);
  } else if (Bytes body = frame.body; is_current(launch.terms())) {
    launch.on_id(take<nccl::UniqueId>(body));
  }
}

void Launches::on_off(const Frame& frame) {
  const auto header = header_of<OffHead>(frame);
  const Error error = error_of(frame.body);
  if (const auto found = by_id_.find(header.launch); found != by_id_.end()) {
    found->second->fail(error, Tell::neighbours);
  }
  retire(header.clique, header.generation, error);
}

void Launches::retire(std::uint64_t clique, std::uint32_t generation, const Error& cause) {
  if (!communicators_.retire(clique, generation)) {
    return;
  }
  // Another's timeout or abort must not pass for their own.
  const Error error =
      is_departure(cause.code())
          ? cause
          : failure(cause.code() == ErrorCode::system ? ErrorCode::system : ErrorCode::cancelled,
                    "its NCCL communicator was aborted, because " + cause.reason(), cause.ranks());
  for (Launch* const launch : std::views::values(by_id_)) {
    if (launch->terms().clique.id == clique && !is_current(launch->terms()) &&
        !launch->has_completed()) {
      launch->fail(error, Tell::neighbours);
    }
  }
}

void Launches::on_silence(int peer) {
  for (Launch* const launch : std::views::values(by_id_)) {
    launch->on_silence(peer);
  }
  communicators_.retire_those_of(peer);
}

void Launches::on_alarm() {
  for (Launch* const launch : std::views::values(by_id_)) {
    launch->on_alarm();
  }
  communicators_.sweep();
}

void Launches::wake_next() noexcept {
  if (Launch* const next = order_.next()) {
    next->wake();
  }
}

}  // namespace antiphon
