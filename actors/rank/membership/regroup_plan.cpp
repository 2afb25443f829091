#include "actors/rank/membership/regroup_plan.hpp"

#include "actors/protocol/codec.hpp"
#include "runtime/system/settings.hpp"

#include <algorithm>
#include <set>

namespace antiphon {
namespace {

template <class T>
void append_list(std::vector<std::byte>& body, const std::vector<T>& list) {
  append(body, object_bytes(static_cast<std::uint32_t>(list.size())));
  append(body, std::as_bytes(std::span(list)));
}

template <class T>
std::vector<T> take_list(Bytes& bytes) {
  const auto count = take<std::uint32_t>(bytes);
  return take_array<T>(bytes, count);
}

std::vector<Contact> take_contacts(Bytes& bytes) {
  std::vector<Contact> contacts = take_list<Contact>(bytes);
  std::set<PeerName> names;
  for (const Contact& contact : contacts) {
    expect(contact.name == make_peer_name(static_cast<std::uint32_t>(contact.name)) &&
               names.insert(contact.name).second,
           "a list of members has an invalid name");
  }
  return contacts;
}

/// A member whose request is garbled stays, and admits nobody.
RegroupRequest decode_or_default(Bytes bytes) try {
  return RegroupRequest::decode(bytes);
} catch (const ProtocolViolation&) {
  return {};
}

bool can_join(const Contact& newcomer, std::span<const Contact> members) {
  return std::ranges::all_of(members, [&](const Contact& member) {
    return short_name(member.name) != short_name(newcomer.name) &&
           why_cannot_link(member, newcomer).empty();
  });
}

}  // namespace

std::vector<std::byte> RegroupRequest::encode() const {
  std::vector<std::byte> bytes;
  append(bytes, object_bytes(min_size));
  append(bytes, object_bytes(max_size));
  append_list(bytes, contacts);
  return bytes;
}

RegroupRequest RegroupRequest::decode(Bytes bytes) {
  return {take<int>(bytes), take<int>(bytes), take_contacts(bytes)};
}

std::vector<std::byte> RegroupPlan::encode() const {
  std::vector<std::byte> bytes;
  append(bytes, object_bytes(max_size));
  append_list(bytes, stays);
  append_list(bytes, contacts);
  return bytes;
}

RegroupPlan RegroupPlan::decode(Bytes bytes) {
  return {take<int>(bytes), take_list<std::uint8_t>(bytes), take_contacts(bytes)};
}

std::optional<std::vector<std::byte>> RegroupPlan::choose(
    std::span<const std::vector<std::byte>* const> requests) {
  RegroupPlan plan{.max_size = max_grown_ranks, .stays = {}, .contacts = {}};
  std::vector<Contact> newcomers;
  int min_size = 1;
  for (const std::vector<std::byte>* const encoded : requests) {
    plan.stays.push_back(encoded != nullptr ? 1 : 0);
    if (encoded == nullptr) {
      continue;
    }
    const RegroupRequest request = decode_or_default(*encoded);
    min_size = std::max(min_size, request.min_size);
    plan.max_size = std::min(plan.max_size, request.max_size);
    if (!request.contacts.empty()) {
      plan.contacts.push_back(request.contacts.front());
      newcomers.insert(newcomers.end(), request.contacts.begin() + 1, request.contacts.end());
    }
  }
  const auto survivors = std::ranges::count(plan.stays, 1);
  if (newcomers.empty() || std::ssize(plan.contacts) < survivors || survivors >= plan.max_size) {
    newcomers.clear();
    plan.contacts.clear();
  }
  for (const Contact& newcomer : newcomers) {
    if (std::ssize(plan.contacts) < plan.max_size && can_join(newcomer, plan.contacts)) {
      plan.contacts.push_back(newcomer);
    }
  }
  const bool is_enough = std::max(survivors, std::ssize(plan.contacts)) >= min_size;
  return is_enough ? std::optional(plan.encode()) : std::nullopt;
}

std::vector<std::byte> Welcome::encode() const {
  std::vector<std::byte> bytes;
  append(bytes, object_bytes(context));
  append(bytes, object_bytes(max_size));
  append(bytes, object_bytes(survivors));
  append(bytes, object_bytes(network_chunk_bytes));
  append(bytes, object_bytes(transport));
  append_list(bytes, contacts);
  return bytes;
}

Welcome Welcome::decode(Bytes bytes) {
  Welcome welcome{take<Context>(bytes),       take<int>(bytes),           take<int>(bytes),
                  take<std::uint32_t>(bytes), take<TransportKind>(bytes), take_contacts(bytes)};
  expect(welcome.survivors > 0 && welcome.survivors < std::ssize(welcome.contacts) &&
             welcome.network_chunk_bytes > 0 && welcome.network_chunk_bytes <= mebibyte &&
             welcome.transport <= TransportKind::tcp,
         "the job has described an invalid group");
  return welcome;
}

}  // namespace antiphon
