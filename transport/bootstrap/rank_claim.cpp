#include "transport/bootstrap/rank_claim.hpp"

#include "transport/bootstrap/fields.hpp"

#include <asio/ip/host_name.hpp>
#include <fmt/format.h>

#include <unistd.h>

namespace antiphon {

std::string RankClaim::this_process() {
  return fmt::format("process {} on {}", getpid(), asio::ip::host_name());
}

RankClaim RankClaim::decode(std::string_view packed, int own_protocol) {
  Fields fields = unpack(packed, 2);  // Every version of the protocol begins with these two.
  RankClaim claim{.protocol = to_int(fields[0]), .rank = to_int(fields[1]), .job_name = {}};
  if (claim.protocol == own_protocol) {
    fields = unpack(packed, 5);
    claim.size = to_int(fields[2]);
    claim.job_name = fields[3];
    claim.process = fields[4];
  }
  return claim;
}

std::string RankClaim::encode() const {
  return pack(
      {std::to_string(protocol), std::to_string(rank), std::to_string(size), job_name, process});
}

std::optional<Error> RankClaim::conflict_with(const RankClaim& other) const {
  const auto differ = [&](std::string_view what, int own, int theirs) {
    return Error(ErrorCode::mismatch, "launch",
                 fmt::format("the ranks' {} differ: rank {} has {}, but rank {} has {}", what, rank,
                             own, other.rank, theirs),
                 {rank, other.rank});
  };
  if (protocol != other.protocol) {
    return differ("releases of Antiphon and their protocol versions", protocol, other.protocol);
  }
  return size != other.size ? std::optional(differ("world sizes", size, other.size)) : std::nullopt;
}

Error RankClaim::duplicated_by(const RankClaim& other) const {
  return {ErrorCode::mismatch,
          "launch",
          fmt::format("duplicate rank: both {} and {} claim to be rank {}", process, other.process,
                      rank),
          {rank}};
}

}  // namespace antiphon
