#include "actors/api/launch/census.hpp"

#include "actors/protocol/frames.hpp"
#include "runtime/system/text.hpp"
#include "transport/bootstrap/fields.hpp"
#include "transport/tcp/address.hpp"

#include <fmt/core.h>

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace antiphon {
namespace {

enum CardField : std::uint8_t {
  settings_field,  // First in every version, since it has the version.
  machine_field,
  network_field,
  user_field,
  label_field,
  address_field,
  mpi_field,
  processors_field,
  token_field,
  max_message_field,
  card_fields,
};

Fields own_card(Rendezvous& rendezvous, const Settings& settings) {
  std::string mpi_problem;
  try {
    rendezvous.check_mpi_links();
  } catch (const Error& error) {
    if (settings.transport == TransportKind::mpi) {
      throw Error(
          error.code(), "launch",
          "the transport is mpi (ANTIPHON_TRANSPORT or `transport`), but " + error.reason());
    }
    mpi_problem = error.reason();
  }
  const std::string given = rendezvous.local_address();
  const auto address = given.empty() ? given : parse_address(given);
  if (!address) {
    refuse_setting("the store's `local_address`", given, "an IP address");
  }
  cpu_set_t processors{};
  if (sched_getaffinity(0, sizeof processors, &processors) != 0) {
    std::memset(&processors, 0xFF, sizeof processors);  // There are more than the set can hold.
  }
  const auto [machine, network, user, label] = Whereabouts::of_this_process();
  return {fmt::format("protocol={} {}", protocol_version, settings.common()),
          machine,
          network,
          user,
          label,
          *address,
          mpi_problem,
          text_of(object_bytes(processors)),
          rendezvous.rank() == 0 ? random_token() : "",
          std::to_string(settings.max_message_bytes)};
}

/// Throws unless all ranks have the same value.
template <class Describe>
void check_all_equal(const std::vector<std::string>& values, Describe describe) {
  const auto odd =
      std::ranges::find_if(values, [&](const auto& value) { return value != values.front(); });
  if (const auto rank = static_cast<int>(odd - values.begin()); odd != values.end()) {
    throw Error(ErrorCode::mismatch, "launch", describe(rank, values.front(), *odd), {0, rank});
  }
}

/// "protocol=7", of a card's settings.
std::string_view protocol_of(std::string_view settings) {
  return settings.substr(0, settings.find(' '));
}

/// Only a store or MPI lets another user's process come this far.
void check_one_user_per_host(const std::vector<Census::Entry>& ranks) {
  std::map<std::pair<std::string, std::string>, int> first_on_host;
  for (int rank = 0; const Census::Entry& entry : ranks) {
    const Whereabouts& where = entry.whereabouts;
    const int first = first_on_host.try_emplace({where.machine, where.network}, rank).first->second;
    if (where.user != ranks[static_cast<std::size_t>(first)].whereabouts.user) {
      throw Error(
          ErrorCode::invalid_argument, "launch",
          fmt::format("rank {} belongs to another user than rank {}. Ranks of several users "
                      "need the same ANTIPHON_SECRET or `secret`, or else "
                      "ANTIPHON_INSECURE=1 or `insecure`",
                      rank, first),
          {first, rank});
    }
    ++rank;
  }
}

/// Throws unless all ranks may be in one job, and have the same `census.secret`.
void check_admission(Rendezvous& rendezvous, const Census& census) {
  const Secret& secret = census.secret;
  const int own = rendezvous.rank();
  // Each rank has its own proof, so that echoing one back proves nothing.
  const auto statement = [](int rank) { return fmt::format("census of rank {}", rank); };
  const auto proofs = rendezvous.together([&] {
    if (census.admission.same_user_only()) {
      check_one_user_per_host(census.ranks);
    }
    return secret.prove(statement(own));
  });
  for (int rank = 0; const std::string& proof : proofs) {
    if (!secret.verifies(statement(rank), proof)) {
      const auto [lower, higher] = std::minmax(own, rank);
      throw Error(
          ErrorCode::mismatch, "launch",
          fmt::format("ranks {} and {} have different secrets (ANTIPHON_SECRET or `secret`), "
                      "or what they told each other was altered on the way",
                      lower, higher),
          {lower, higher});
    }
    ++rank;
  }
}

bool is_crowded(const std::vector<Fields>& cards, const std::string& machine) {
  cpu_set_t all{};
  int ranks = 0;
  for (const Fields& card : cards) {
    if (const std::string& bytes = card[processors_field]; card[machine_field] == machine) {
      cpu_set_t theirs{};
      std::memcpy(&theirs, bytes.data(), std::min(bytes.size(), sizeof theirs));
      CPU_OR(&all, &all, &theirs);
      ++ranks;
    }
  }
  return ranks > CPU_COUNT(&all);
}

}  // namespace

Census Census::take(Rendezvous& rendezvous, const RuntimeOptions& options) {
  if (rendezvous.size() > max_ranks) {
    throw Error(
        ErrorCode::unsupported, "launch",
        fmt::format("the job has {} ranks, and the most is {}", rendezvous.size(), max_ranks));
  }
  Census census;
  std::string own;
  Fields packed = rendezvous.together([&] {
    census.settings = Settings::resolve(options);
    census.admission = Admission::resolve(options);
    own = pack(own_card(rendezvous, census.settings));
    return own;
  });
  // From memory, so that altering a card for every rank alike still gives different secrets.
  packed.at(static_cast<std::size_t>(rendezvous.rank())) = own;
  Fields settings(packed.size());
  std::ranges::transform(packed, settings.begin(),
                         [](const auto& card) { return unpack(card, 1).front(); });
  check_all_equal(settings, [](int rank, const auto& first, const auto& theirs) {
    if (protocol_of(first) != protocol_of(theirs)) {
      return fmt::format(
          "the ranks' releases of Antiphon and their protocol versions differ: rank 0 has {}, but "
          "rank {} has {}",
          protocol_of(first), rank, protocol_of(theirs));
    }
    return fmt::format("the ranks' settings differ: rank 0 has {}, but rank {} has {}", first, rank,
                       theirs);
  });

  std::vector<Fields> cards;
  std::map<Whereabouts, int> numbers;
  for (const std::string& each : packed) {
    const Fields& card = cards.emplace_back(unpack(each, card_fields));
    const Whereabouts where{card[machine_field], card[network_field], card[user_field],
                            card[label_field]};
    census.ranks.push_back({where, card[address_field], card[mpi_field]});
    census.settings.least_max_message_bytes =
        std::min(census.settings.least_max_message_bytes,
                 parse_number<std::size_t>(card[max_message_field]).value_or(0));
    census.hosts.push_back(numbers.try_emplace(where, numbers.size()).first->second);
  }
  census.is_oversubscribed =
      is_crowded(cards, cards[static_cast<std::size_t>(rendezvous.rank())][machine_field]);

  // The cards include rank 0's token, which is secret enough where the rendezvous is private.
  census.secret = Secret(Secret(census.admission.secret).prove(pack(packed)));
  census.has_secret = rendezvous.is_private() || !census.admission.secret.empty();
  census.met_at_store = options.store != nullptr;
  check_admission(rendezvous, census);
  return census;
}

}  // namespace antiphon
