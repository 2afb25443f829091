#pragma once

#include "actors/algorithms/schedules/schedule.hpp"
#include "actors/protocol/frames.hpp"
#include "actors/protocol/mismatch_report.hpp"

#include <memory>
#include <span>
#include <utility>

namespace antiphon {

/// The exchange that opens every collective, in which all ranks learn whether they have made the
/// same call. This class has the state of the exchange, and does no I/O.
///
/// Its frames follow the barrier's pattern, which depends on the group's size alone, and it runs to
/// its end whatever it finds. So ranks stay in step without numbering their calls, and a key needs
/// no state between collectives. A small collective's data travels in the same frames.
class SignatureCheck {
 public:
  /// `pattern` is the barrier's schedule for `rank`.
  SignatureCheck(const Schedule& pattern, int rank, int size, Context context,
                 const Signature& signature) noexcept
      : pattern_(pattern),
        steps_(pattern),
        rank_(rank),
        size_(size),
        header_{.context = context, .signature = signature} {}

  /// Begins the same check again, after it has found no difference.
  void restart() noexcept { steps_ = pattern_; }

  // Before the first step.

  /// This rank will not take part in the collective.
  void refuse(const Error& error) { set_report(MismatchReport::of_refusal(rank_, error)); }
  /// Peers may read this rank's buffers in place, by these `methods`.
  void allow_zero_copy(std::uint8_t methods) noexcept { header_.zero_copy_methods = methods; }
  /// This rank's data is in device memory, and is not the inline payload.
  void set_device_memory() noexcept { header_.memory_kinds = SignatureHeader::device_memory; }

  // The steps.

  [[nodiscard]] bool is_done() const noexcept { return steps_.empty(); }
  [[nodiscard]] const Step& step() const noexcept { return steps_.front(); }
  void finish_step() noexcept { steps_ = steps_.subspan(1); }
  /// What a sending step sends.
  [[nodiscard]] const SignatureHeader& header() const noexcept { return header_; }
  /// Takes in the frame of a receiving step.
  void receive(const Frame& frame) {
    const auto theirs = header_of<SignatureHeader>(frame);
    header_.zero_copy_methods &= theirs.zero_copy_methods;
    header_.memory_kinds |= theirs.memory_kinds;
    if (report_ || theirs.has_report != 0 || theirs.signature != header_.signature) [[unlikely]] {
      note_difference(theirs, frame.body);
    }
  }
  /// The ranks whose signatures the frame of the present step summarises.
  [[nodiscard]] Subtree awaited_ranks() const noexcept {
    return subtree_of(step().peer, merge_level(rank_, step().peer), size_);
  }

  // What has been found so far.

  /// Null unless calls differ, or a rank has refused its call.
  [[nodiscard]] const MismatchReport* report() const noexcept { return report_.get(); }
  [[nodiscard]] bool calls_differ() const noexcept { return report_ && report_->calls_differ(); }
  [[nodiscard]] bool all_allow_zero_copy() const noexcept { return header_.zero_copy_methods != 0; }
  /// Whether some ranks have host memory, and others device memory.
  [[nodiscard]] bool mixes_host_and_gpu() const noexcept {
    return header_.memory_kinds == (SignatureHeader::host_memory | SignatureHeader::device_memory);
  }
  /// Whether the frames still carry the data, as they do until the check finds a difference.
  [[nodiscard]] bool carries_payload() const noexcept { return !report_ && !mixes_host_and_gpu(); }

 private:
  void set_report(MismatchReport report) {
    report_ = std::make_unique<MismatchReport>(std::move(report));
    header_.has_report = 1;
  }
  [[gnu::noinline]] void note_difference(const SignatureHeader& theirs, Bytes body) {
    if (!report_) {
      const Subtree own = subtree_of(rank_, merge_level(rank_, step().peer), size_);
      set_report(MismatchReport::of_callers(own, header_.signature));
    }
    report_->merge(theirs.has_report != 0
                       ? MismatchReport::decode(body)
                       : MismatchReport::of_callers(awaited_ranks(), theirs.signature));
  }

  std::span<const Step> pattern_;
  std::span<const Step> steps_;  ///< Those that are left.
  int rank_;
  int size_;
  SignatureHeader header_;
  std::unique_ptr<MismatchReport> report_;
};

}  // namespace antiphon
