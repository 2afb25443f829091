#include "transport/bootstrap/applicant.hpp"

#include "transport/bootstrap/fields.hpp"

#include <fmt/format.h>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <span>

namespace antiphon {

std::string Applicant::this_process() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return fmt::format("process {} on {}", getpid(), host.data());
}

Applicant Applicant::decode(std::string_view packed, int own_protocol) {
  Fields fields = unpack(packed, 2);
  Applicant applicant{
      .protocol = number_in(fields[0]), .rank = number_in(fields[1]), .job_name = {}};
  if (applicant.protocol == own_protocol) {
    fields = unpack(packed, 5);
    applicant.size = number_in(fields[2]);
    applicant.job_name = fields[3];
    applicant.process = fields[4];
  }
  return applicant;
}

std::string Applicant::encode() const {
  return pack(
      {std::to_string(protocol), std::to_string(rank), std::to_string(size), job_name, process});
}

std::optional<Error> Applicant::conflict_with(const Applicant& other) const {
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

Error Applicant::duplicated_by(const Applicant& other) const {
  return {ErrorCode::mismatch,
          "launch",
          fmt::format("duplicate rank: both {} and {} claim to be rank {}", process, other.process,
                      rank),
          {rank}};
}

Error absence_of(const std::vector<int>& ranks, std::string_view place, Timeout timeout,
                 std::string_view remark) {
  const auto shown = std::span(ranks).first(std::min<std::size_t>(ranks.size(), 16));
  return {
      ErrorCode::timeout, "launch",
      fmt::format(
          "{} {}{} did not come to {} within {:g} s{}{}", ranks.size() == 1 ? "rank" : "ranks",
          fmt::join(shown, ", "),
          ranks.size() > shown.size() ? fmt::format(" and {} more", ranks.size() - shown.size())
                                      : "",
          place, std::round(100 * std::chrono::duration<double>(timeout.length()).count()) / 100,
          remark.empty() ? "" : "; ", remark),
      ranks};
}

}  // namespace antiphon
