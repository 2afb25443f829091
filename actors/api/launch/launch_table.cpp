#include "actors/api/launch/launch_table.hpp"

#include "actors/protocol/frames.hpp"
#include "runtime/system/text.hpp"
#include "transport/bootstrap/fields.hpp"
#include "transport/tcp/address.hpp"

#include <fmt/format.h>

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace antiphon {
namespace {

/// The fields of the record that each rank publishes.
enum RecordField : std::uint8_t {
  settings_field,  // First in every release, since it holds the protocol version.
  machine_field,
  network_field,
  user_field,
  label_field,
  address_field,
  mpi_field,
  processors_field,
  token_field,
  max_message_field,
  record_fields,
};

Fields make_own_record(Rendezvous& rendezvous, const Settings& settings) {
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
    throw_invalid_setting("the store's `local_address`", given, "an IP address");
  }
  cpu_set_t processors{};
  if (sched_getaffinity(0, sizeof processors, &processors) != 0) {
    std::memset(&processors, 0xFF, sizeof processors);  // The machine has more than the set holds.
  }
  const auto [machine, network, user, label] = HostId::of_this_process();
  return {fmt::format("protocol={} {}", protocol_version, settings.describe_shared()),
          machine,
          network,
          user,
          label,
          *address,
          mpi_problem,
          std::string(reinterpret_cast<const char*>(&processors), sizeof processors),
          rendezvous.rank() == 0 ? random_token() : "",
          std::to_string(settings.max_message_bytes)};
}

/// Throws unless `rank` has the same protocol and shared settings as rank 0.
void check_same_settings(std::string_view first, std::string_view other, int rank) {
  const auto protocol_of = [](std::string_view text) { return text.substr(0, text.find(' ')); };
  const auto require_equal = [&](std::string_view what, auto expected, auto actual) {
    if (expected != actual) {
      throw Error(ErrorCode::mismatch, "launch",
                  fmt::format("the ranks' {} differ: rank 0 has {}, but rank {} has {}", what,
                              expected, rank, actual),
                  {0, rank});
    }
  };
  require_equal("releases of Antiphon and their protocol versions", protocol_of(first),
                protocol_of(other));
  require_equal("settings", first, other);
}

/// Another user's process gets this far only through a user's store, or through MPI.
void check_one_user_per_host(const LaunchTable& table) {
  std::map<std::pair<std::string, std::string>, int> first_on_host;
  for (int rank = 0; rank < std::ssize(table.entries); ++rank) {
    const HostId& host = table[rank].host;
    const int first = first_on_host.try_emplace({host.machine, host.network}, rank).first->second;
    if (host.user != table[first].host.user) {
      throw Error(
          ErrorCode::invalid_argument, "launch",
          fmt::format("rank {} belongs to another user than rank {}. Ranks of several users "
                      "need the same ANTIPHON_SECRET or `secret`, or else "
                      "ANTIPHON_INSECURE=1 or `insecure`",
                      rank, first),
          {first, rank});
    }
  }
}

/// Throws unless the ranks' users may be in one job, and all ranks have the same `table.secret`.
void authenticate_ranks(Rendezvous& rendezvous, const LaunchTable& table) {
  const int own = rendezvous.rank();
  // Each rank proves a different statement, so that replaying another rank's proof fails.
  const auto statement = [](int rank) { return fmt::format("peer table of rank {}", rank); };
  const auto proofs = rendezvous.run_on_all([&] {
    if (table.bootstrap.same_user_only()) {
      check_one_user_per_host(table);
    }
    return table.secret.prove(statement(own));
  });
  for (int rank = 0; const std::string& proof : proofs) {
    if (!table.secret.verifies(statement(rank), proof)) {
      const auto [lower, higher] = std::minmax(own, rank);
      throw Error(ErrorCode::mismatch, "launch",
                  fmt::format("ranks {} and {} have different secrets (ANTIPHON_SECRET or "
                              "`secret`), or their handshake was altered in transit",
                              lower, higher),
                  {lower, higher});
    }
    ++rank;
  }
}

}  // namespace

LaunchTable LaunchTable::gather(Rendezvous& rendezvous, const RuntimeOptions& options,
                                const Cgroup& cgroup) {
  if (rendezvous.size() > max_ranks) {
    throw Error(
        ErrorCode::unsupported, "launch",
        fmt::format("the job has {} ranks, but the limit is {}", rendezvous.size(), max_ranks));
  }
  LaunchTable table;
  Fields own;
  Fields records = rendezvous.run_on_all([&] {
    table.settings = Settings::resolve(options);
    table.bootstrap = BootstrapSettings::resolve(options);
    own = make_own_record(rendezvous, table.settings);
    return pack(own);
  });
  // A rank trusts only its local copy of its own record. So if a record is altered in the same way
  // for every rank, the ranks still derive different secrets.
  records.at(static_cast<std::size_t>(rendezvous.rank())) = pack(own);

  const std::string first_settings = unpack(records.front(), 1)[settings_field];
  for (int rank = 0; const std::string& record : records) {
    check_same_settings(first_settings, unpack(record, 1)[settings_field], rank++);
  }

  std::map<HostId, int> numbers;
  cpu_set_t local_processors{};
  int local_ranks = 0;
  for (const std::string& packed : records) {
    const Fields record = unpack(packed, record_fields);
    const HostId host{record[machine_field], record[network_field], record[user_field],
                      record[label_field]};
    table.entries.push_back({host, record[address_field]});
    table.host_numbers.push_back(numbers.try_emplace(host, numbers.size()).first->second);
    if (table.mpi_problem.empty()) {
      table.mpi_problem = record[mpi_field];
    }
    table.settings.least_max_message_bytes =
        std::min(table.settings.least_max_message_bytes,
                 parse_number<std::size_t>(record[max_message_field]).value_or(0));
    if (host.machine == own[machine_field]) {
      cpu_set_t processors{};
      record[processors_field].copy(reinterpret_cast<char*>(&processors), sizeof processors);
      CPU_OR(&local_processors, &local_processors, &processors);
      ++local_ranks;
    }
  }
  table.is_oversubscribed = CPU_COUNT(&local_processors) < local_ranks;
  table.is_throttled = cgroup.cpu_quota() < local_ranks;

  // The records include rank 0's random token, which is secret enough if the rendezvous is private.
  table.secret = Secret(Secret(table.bootstrap.secret).prove(pack(records)));
  table.has_secret = rendezvous.is_private() || !table.bootstrap.secret.empty();
  table.uses_user_store = options.store != nullptr;
  authenticate_ranks(rendezvous, table);
  return table;
}

}  // namespace antiphon
