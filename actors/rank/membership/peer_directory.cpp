#include "actors/rank/membership/peer_directory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace antiphon {
namespace {

PeerName launched_name(PeerName first, PeerId id) noexcept {
  return make_peer_name(static_cast<std::uint64_t>(first) + static_cast<std::uint64_t>(id));
}

}  // namespace

PeerDirectory::PeerDirectory(std::shared_ptr<const Members> world, PeerName first_name) noexcept
    : world_(std::move(world)),
      first_name_(first_name),
      own_name_(launched_name(first_name, world_->rank())),
      next_id_(world_->size()) {}

PeerName PeerDirectory::name_of(PeerId id) const {
  return id == world_->rank() ? own_name_
         : is_launched(id)    ? launched_name(first_name_, id)
                              : joined_.at(id).contact.name;
}

std::optional<PeerId> PeerDirectory::find(PeerName name) const {
  if (name == own_name_) {
    return world_->rank();
  }
  const auto offset = static_cast<PeerId>(
      make_peer_name(static_cast<std::uint32_t>(name) - static_cast<std::uint32_t>(first_name_)));
  if (is_launched(offset) && name_of(offset) == name) {
    return offset;
  }
  const auto found = joined_ids_.find(name);
  return found != joined_ids_.end() ? std::optional(found->second) : std::nullopt;
}

std::string PeerDirectory::describe(PeerId id) const {
  if (id == world_->rank() && own_contact_) {
    return own_contact_->describe();
  }
  return is_launched(id) ? fmt::format("rank {} of the world", id)
                         : joined_.at(id).contact.describe();
}

bool PeerDirectory::shares_host_with(PeerId id) const {
  return is_launched(id) ? world_->host_of(id) == world_->host_of(world_->rank())
                         : joined_.at(id).contact.host == own_contact_.value().host;
}

PeerId PeerDirectory::add(const Contact& contact, std::string_view transport) {
  joined_.try_emplace(next_id_, Entry{contact, transport, {}});
  joined_ids_.try_emplace(contact.name, next_id_);
  return next_id_++;
}

PeerId PeerDirectory::add_service_peer() {
  if (free_service_ids_.empty()) {
    ++service_ids_;
    return next_id_++;
  }
  const PeerId id = free_service_ids_.back();
  free_service_ids_.pop_back();
  return id;
}

std::vector<PeerId> PeerDirectory::peers_without_group() const {
  std::vector<PeerId> peers;
  for (const auto& [id, entry] : joined_) {
    if (entry.in_groups.expired()) {
      peers.push_back(id);
    }
  }
  return peers;
}

void PeerDirectory::remove(PeerId id) {
  joined_ids_.erase(name_of(id));
  joined_.erase(id);
}

std::shared_ptr<Members> PeerDirectory::make_members(std::vector<PeerId> peers,
                                                     std::vector<int> hosts) {
  Members::JoinedPeers joined;
  for (const PeerId id : peers) {
    if (is_launched(id)) {
      continue;
    }
    Entry& entry = joined_.at(id);
    std::shared_ptr<const JoinedPeer> shared = entry.in_groups.lock();
    if (!shared) {
      entry.in_groups = shared = std::make_shared<JoinedPeer>(JoinedPeer{id, entry.transport});
    }
    joined.push_back(std::move(shared));
  }
  hosts.resize(peers.size());
  return std::make_shared<Members>(world_->rank(),
                                   std::make_shared<std::vector<int>>(std::move(hosts)),
                                   std::move(peers), std::move(joined));
}

}  // namespace antiphon
