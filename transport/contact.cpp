#include "transport/contact.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <type_traits>

namespace antiphon {

static_assert(std::has_unique_object_representations_v<Contact>, "padding would leak memory");

std::string Contact::address() const {
  return {address_text.begin(), std::ranges::find(address_text, '\0')};
}

void Contact::set_address(std::string_view text) {
  if (text.size() > address_text.size()) {
    throw Error(ErrorCode::unsupported, "", fmt::format("the address {} is too long", text));
  }
  address_text = {};
  std::ranges::copy(text, address_text.begin());
}

std::string Contact::describe() const {
  const std::string process = fmt::format("process {} at {}", process_id, escaped(address()));
  return world_rank == no_world_rank ? process
                                     : fmt::format("{} (launched as rank {})", process, world_rank);
}

std::string why_cannot_link(const Contact& first, const Contact& second) {
  if (first.can_share_memory_with(second)) {
    return {};
  }
  if (first.port == 0 || second.port == 0) {
    return fmt::format(
        "the transport is shm (ANTIPHON_TRANSPORT or `transport`), but {} cannot share memory with "
        "{}",
        first.describe(), second.describe());
  }
  if (first.network != second.network && (first.is_loopback != 0 || second.is_loopback != 0)) {
    const bool is_first = first.is_loopback != 0;
    return fmt::format(
        "{} has only a loopback address, where {} cannot reach it (ANTIPHON_INTERFACE or "
        "`network_interface` chooses a rank's address)",
        (is_first ? first : second).describe(), (is_first ? second : first).describe());
  }
  return {};
}

}  // namespace antiphon
