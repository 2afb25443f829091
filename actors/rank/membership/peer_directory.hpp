#pragma once

#include "actors/operations/members.hpp"
#include "transport/contact.hpp"

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace antiphon {

/// Translates between this rank's peer ids and the names in frames, and keeps the contacts of the
/// *joined peers*: those that were not launched with this rank.
class PeerDirectory {
 public:
  /// The ranks of `world` have names that count on from `first_name`.
  PeerDirectory(std::shared_ptr<const Members> world, PeerName first_name) noexcept;

  [[nodiscard]] PeerName own_name() const noexcept { return own_name_; }
  [[nodiscard]] PeerName name_of(PeerId id) const;
  /// Nothing if this rank has not heard of `name`, or has forgotten it.
  [[nodiscard]] std::optional<PeerId> find(PeerName name) const;
  /// For errors: "rank 3 of the world", or as in `Contact::describe` for a joined peer.
  [[nodiscard]] std::string describe(PeerId id) const;
  [[nodiscard]] bool shares_host_with(PeerId id) const;
  /// How many ranks this rank has ever known, itself included.
  [[nodiscard]] int ids_given() const noexcept { return next_id_ - service_ids_; }

  /// Empty until this rank has opened its ports.
  [[nodiscard]] const std::optional<Contact>& own_contact() const noexcept { return own_contact_; }
  /// A newcomer also changes its name by this call.
  void set_own_contact(const Contact& contact) noexcept {
    own_contact_ = contact;
    own_name_ = contact.name;
  }

  /// Gives a joined peer its id. `transport` is the name of its transport.
  PeerId add(const Contact& contact, std::string_view transport);
  /// The joined peers that are in no group any more.
  [[nodiscard]] std::vector<PeerId> peers_without_group() const;
  void remove(PeerId id);

  /// Gives a service peer its id. Clients come and go without end, so their ids are reused.
  [[nodiscard]] PeerId add_service_peer();
  void remove_service_peer(PeerId id) { free_service_ids_.push_back(id); }

  /// A group of `peers`, which include this rank. `hosts` is as for `Members`; if it is empty, all
  /// count as being on one host.
  [[nodiscard]] std::shared_ptr<Members> make_members(std::vector<PeerId> peers,
                                                      std::vector<int> hosts = {});

 private:
  struct Entry {
    Contact contact;
    std::string_view transport;
    std::weak_ptr<const JoinedPeer> in_groups;
  };

  [[nodiscard]] bool is_launched(PeerId id) const noexcept { return id < world_->size(); }

  std::shared_ptr<const Members> world_;
  PeerName first_name_;
  PeerName own_name_;
  std::optional<Contact> own_contact_;
  PeerId next_id_;
  int service_ids_ = 0;
  std::vector<PeerId> free_service_ids_;
  std::unordered_map<PeerId, Entry> joined_;
  std::unordered_map<PeerName, PeerId> joined_ids_;
};

}  // namespace antiphon
