#include "actors/protocol/mismatch_report.hpp"

#include "runtime/system/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

namespace antiphon {
namespace {

constexpr std::size_t max_reported_calls = 8;

/// Followed by the callers, and then by the text of the refusal.
struct ReportHeader {
  std::uint16_t calls = 0;
  std::uint16_t refusal_code = 0;
  std::int32_t refusing_rank = -1;
};

}  // namespace

MismatchReport MismatchReport::of_callers(Subtree ranks, const Signature& signature) {
  MismatchReport report;
  report.callers_.push_back({signature, ranks.first, ranks.size()});
  return report;
}

MismatchReport MismatchReport::of_refusal(int rank, const Error& error) {
  MismatchReport report;
  report.refusing_rank_ = rank;
  report.refusal_ = error.reason();
  report.refusal_code_ = error.code();
  return report;
}

std::vector<std::byte> MismatchReport::encode() const {
  std::vector<std::byte> body;
  append(body, object_bytes(ReportHeader{static_cast<std::uint16_t>(callers_.size()),
                                         static_cast<std::uint16_t>(refusal_code_),
                                         refusing_rank_.value_or(-1)}));
  append(body, std::as_bytes(std::span(callers_)));
  append(body, text_bytes(refusal_));
  return body;
}

MismatchReport MismatchReport::decode(Bytes bytes) {
  MismatchReport report;
  const auto header = take<ReportHeader>(bytes);
  expect(header.calls <= max_reported_calls, "a mismatch report has too many calls");
  for (std::uint32_t index = 0; index < header.calls; ++index) {
    const int count = report.callers_.emplace_back(take<Callers>(bytes)).count;
    expect(count > 0 && count <= max_ranks, "a mismatch report has an invalid number of ranks");
  }
  if (header.refusing_rank >= 0) {
    report.refusing_rank_ = header.refusing_rank;
    report.refusal_ = text_of(bytes);
    report.refusal_code_ = static_cast<ErrorCode>(header.refusal_code);
  }
  return report;
}

void MismatchReport::merge(const MismatchReport& other) {
  for (const Callers& theirs : other.callers_) {
    const auto own = std::ranges::find(callers_, theirs.signature, &Callers::signature);
    if (own == callers_.end()) {
      callers_.push_back(theirs);
    } else {
      own->lowest_rank = std::min(own->lowest_rank, theirs.lowest_rank);
      own->count += theirs.count;
    }
  }
  std::ranges::sort(callers_, {}, &Callers::lowest_rank);
  callers_.resize(std::min(callers_.size(), max_reported_calls));
  if (other.refusing_rank_ && (!refusing_rank_ || other.refusing_rank_ < refusing_rank_)) {
    refusing_rank_ = other.refusing_rank_;
    refusal_ = other.refusal_;
    refusal_code_ = other.refusal_code_;
  }
}

Error MismatchReport::error(const std::function<int(int)>& display_rank) const {
  if (refusing_rank_ && !calls_differ()) {
    const int rank = display_rank(*refusing_rank_);
    return failure(refusal_code_, fmt::format("rank {} refused its call: {}", rank, refusal_),
                   {rank});
  }
  std::string reason = "the ranks made different calls:";
  std::vector<int> ranks;
  for (const Callers& callers : callers_) {
    const int rank = display_rank(callers.lowest_rank);
    const int others = callers.count - 1;
    reason += fmt::format(
        "{} rank {}{} called {}", ranks.empty() ? "" : ";", rank,
        others == 0 ? "" : fmt::format(" (and {} other rank{})", others, others == 1 ? "" : "s"),
        to_string(callers.signature));
    ranks.push_back(rank);
  }
  const auto give_counts = [](const Callers& callers) {
    return callers.signature.variant == Signature::Variant::negotiated;
  };
  const auto has_same_kind = [&](const Callers& callers) {
    return callers.signature.kind == callers_.front().signature.kind;
  };
  if (std::ranges::all_of(callers_, has_same_kind) && std::ranges::any_of(callers_, give_counts) &&
      !std::ranges::all_of(callers_, give_counts)) {
    reason += "; if one rank gives counts or a list, all must, even where they are not read";
  }
  return failure(ErrorCode::mismatch, reason, ranks);
}

}  // namespace antiphon
