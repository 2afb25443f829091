#include "actors/nccl/communicators.hpp"

#include "runtime/system/insist.hpp"

namespace antiphon {

template <class Predicate>
void Communicators::abort_if(Predicate predicate) {
  std::erase_if(entries_, [&](const auto& each) {
    const bool is_chosen = predicate(each.first, each.second.team.lock().get());
    if (is_chosen) {
      launcher_->abort(*each.second.communicator);
    }
    return is_chosen;
  });
}

Communicators::~Communicators() {
  launcher_.reset();
  for (const auto& [gpu, is_own] : claims_) {
    if (is_own) {
      gpu->is_claimed = false;
    }
  }
}

bool Communicators::claim(Gpu& gpu) noexcept {
  const auto [entry, is_new] = insist([&] { return claims_.try_emplace(&gpu); });
  if (is_new) {
    entry->second = !gpu.is_claimed.exchange(true);
  }
  return entry->second;
}

std::uint32_t Communicators::generation_of(std::uint64_t clique) const noexcept {
  const auto found = generations_.find(clique);
  return found != generations_.end() ? found->second : 0;
}

std::shared_ptr<nccl::Communicator> Communicators::find_or_add(const Terms& terms,
                                                               const GpuCall& call) {
  const Name name{terms.clique.id, terms.generation, terms.gpus};
  if (const auto found = entries_.find(name); found != entries_.end()) {
    return found->second.communicator;
  }
  if (!launcher_) {
    launcher_ = std::make_unique<nccl::Launcher>(pool_);
  }
  sweep();
  const Members& team = *terms.clique.team;
  auto communicator =
      std::make_shared<nccl::Communicator>(call.nccl(), call.gpu(), team.rank(), team.size());
  entries_.try_emplace(name, Entry{terms.clique.team, communicator});
  return communicator;
}

bool Communicators::retire(std::uint64_t clique, std::uint32_t generation) {
  if (generation < generation_of(clique)) {
    return false;
  }
  generations_[clique] = generation + 1;
  abort_if([&](const Name& name, const Members*) {
    return name.clique == clique && name.generation <= generation;
  });
  return true;
}

void Communicators::retire_those_of(int peer) {
  abort_if(
      [peer](const Name&, const Members* team) { return team == nullptr || team->contains(peer); });
}

void Communicators::sweep() {
  abort_if([](const Name&, const Members* team) { return team == nullptr; });
}

}  // namespace antiphon
