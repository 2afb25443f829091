#include "actors/rank/membership/regroups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <vector>

namespace antiphon {
namespace {

Error has_job_error() {
  return failure(ErrorCode::invalid_argument,
                 "this runtime belongs to a job already, or is joining one; make a new one with "
                 "`standalone`");
}

}  // namespace

ConsensusValue Regroups::make_request(const RegroupOperation& call) {
  RegroupRequest request{call.min_size, call.max_size, {}};
  if (call.ports) {
    if (!state_.directory.own_contact()) {
      open_ports(*call.ports);
    }
    newcomers_.set_cut_off(false);
    request.contacts.push_back(state_.directory.own_contact().value());
    newcomers_.offer_to(consensus_sequence(call.context, call.topic), request.contacts);
  }
  return request.encode();
}

void Regroups::complete(RegroupOperation& call, const ConsensusValue& decision) {
  const Members& old = *call.members;
  const Context sequence = consensus_sequence(call.context, call.topic);
  // All worlds have the same context, so a name keeps a newcomer's own groups apart from its job's.
  const Context context = child_context(
      hash_combine(hash_combine(sequence, call.number),
                   static_cast<std::uint64_t>(state_.directory.name_of(old.peer(0)))));
  try {
    const RegroupPlan plan = RegroupPlan::decode(decision);
    const std::shared_ptr<Members> members = members_for(old, plan);
    members->set_max_size(plan.max_size > 0 ? plan.max_size : old.max_size());
    newcomers_.answer(sequence, {context, members->max_size(),
                                 static_cast<int>(std::ranges::count(plan.stays, 1)),
                                 static_cast<std::uint32_t>(state_.settings.network_chunk_bytes),
                                 state_.settings.transport, plan.contacts});
    std::exchange(call.store_group, nullptr)(members, context);
    if (call.topic == ConsensusTopic::regroup) {
      state_.log.info(
          fmt::format("a group of {} ranks has become one of {}", old.size(), members->size()));
      adapt_to(*members);
    }
    state_.succeed_when_sent(call);
  } catch (const ProtocolViolation&) {
    state_.requests.fail(call, current_error());
  } catch (const Error& error) {
    state_.requests.fail(call, error);
  }
}

std::shared_ptr<Members> Regroups::members_for(const Members& old, const RegroupPlan& plan) {
  expect(std::ssize(plan.stays) == old.size(), "the members have decided on an invalid group");
  if (plan.stays[static_cast<std::size_t>(old.rank())] == 0) {
    throw failure(ErrorCode::excluded, "the others have made a group without this rank");
  }
  if (!plan.contacts.empty()) {
    return link_to(plan.contacts);
  }
  std::vector<PeerId> peers;
  for (int rank = 0; const std::uint8_t stays : plan.stays) {
    if (stays != 0) {
      peers.push_back(old.peer(rank));
    }
    ++rank;
  }
  return old.with_peers(std::move(peers));
}

std::shared_ptr<Members> Regroups::link_to(std::span<const Contact> contacts) {
  PeerDirectory& directory = state_.directory;
  expect(directory.own_contact() &&
             std::ranges::count(contacts, directory.own_name(), &Contact::name) == 1,
         "the members have decided on an invalid group");
  std::vector<PeerId> peers;
  std::vector<int> hosts;
  std::map<std::uint64_t, int> host_numbers;
  for (const Contact& contact : contacts) {
    std::optional<PeerId> id = directory.find(contact.name);
    if (!id) {
      const Contact& own = directory.own_contact().value();
      const auto* const transport =
          state_.peers.transport_for_joined(own.can_share_memory_with(contact));
      if (transport == nullptr || !why_cannot_link(own, contact).empty()) {
        throw ProtocolViolation("the new group has a member that this rank cannot link to");
      }
      id = directory.add(contact, transport->name);
      state_.peers.add_joined(*id, contact, *transport);
      detector_.on_peer_added(*id);
    }
    peers.push_back(*id);
    hosts.push_back(host_numbers.try_emplace(contact.host, host_numbers.size()).first->second);
  }
  return directory.make_members(std::move(peers), std::move(hosts));
}

void Regroups::adapt_to(const Members& members) {
  int on_this_host = 0;
  for (int rank = 0; rank < members.size(); ++rank) {
    on_this_host += members.host_of(rank) == members.host_of(members.rank()) ? 1 : 0;
  }
  state_.self.loop().set_oversubscribed(was_launched_oversubscribed_ ||
                                        on_this_host > state_.processors);
  on_new_group_();
}

void Regroups::open_ports(const OwnPorts& ports) {
  state_.directory.set_own_contact(ports.contact);
  state_.peers.open_ports(ports.sockets);
}

// Only a rank that no peer knows can take a new name.
void Regroups::post(std::shared_ptr<JoinOperation> call) {
  if (join_ || state_.peers.launched_count() > 1 || state_.directory.own_contact()) {
    state_.requests.fail(*call, has_job_error());
    return;
  }
  try {
    call->start();
    join_ = std::move(call);
  } catch (const std::exception&) {
    state_.requests.fail(*call, current_error());
  }
}

void Regroups::on_answer(const message::JoinAnswered& answer) {
  if (!join_ || join_->serial != answer.serial) {
    return;  // The ports close with the message, so the members take this process to have exited.
  }
  const std::shared_ptr<JoinOperation> call = std::exchange(join_, nullptr);
  if (answer.error || state_.directory.own_contact()) {
    state_.requests.fail(*call, answer.error.value_or(has_job_error()));
    return;
  }
  try {
    const Welcome welcome = Welcome::decode(answer.welcome);
    state_.settings.transport = welcome.transport;
    state_.settings.network_chunk_bytes = welcome.network_chunk_bytes;
    open_ports(*answer.ports);
    const std::shared_ptr<Members> members = link_to(welcome.contacts);
    members->set_max_size(welcome.max_size);
    detector_.on_admitted({members->peers().begin(), members->peers().begin() + welcome.survivors});
    std::exchange(call->store_group, nullptr)(members, welcome.context, *answer.ports);
    state_.log.info(
        fmt::format("joined a group as rank {} of {}", members->rank(), members->size()));
    adapt_to(*members);
    state_.requests.succeed(*call);
  } catch (const ProtocolViolation&) {
    state_.requests.fail(*call, current_error());
  }
}

void Regroups::interrupt(JoinOperation& call, const Interruption& why) {
  state_.requests.fail(call, failure(why.code, why.what_happened + " while " + call.stop()));
  join_.reset();
}

void Regroups::close(const Error& error) {
  newcomers_.clear();
  if (const auto call = std::exchange(join_, nullptr)) {
    call->stop();
    state_.requests.fail(*call, error);
  }
}

}  // namespace antiphon
