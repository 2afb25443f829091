#pragma once

#include "actors/training/reducer/layout.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace antiphon {

/// What the ranks tell each other of a gradient at the end of a step: the bits below.
using Findings = std::uint8_t;
inline constexpr Findings is_used = 1;
inline constexpr Findings has_overflowed = 2;

/// Which gradients have been marked since the last step.
class Tally {
 public:
  explicit Tally(const Layout& layout)
      : layout_(layout),
        marked_(layout.parameters().size()),
        findings_(marked_.size()),
        missing_(layout.buckets().size()) {
    reset();
  }

  void reset() noexcept {
    std::fill(marked_.begin(), marked_.end(), false);  // NOLINT(modernize-use-ranges): not for bits
    std::ranges::fill(findings_, 0);
    std::ranges::transform(layout_.buckets(), missing_.begin(), std::ranges::size);
  }

  /// The gradient holds something, which is no mark.
  void note_use(std::size_t parameter) noexcept { findings_[parameter] = is_used; }
  /// Returns the bucket that this has filled, if any.
  [[nodiscard]] std::optional<std::size_t> mark(std::size_t parameter) noexcept {
    marked_[parameter] = true;
    const std::size_t bucket = layout_.bucket_of(parameter);
    return --missing_[bucket] == 0 ? std::optional(bucket) : std::nullopt;
  }

  [[nodiscard]] bool is_marked(std::size_t parameter) const noexcept { return marked_[parameter]; }
  [[nodiscard]] std::vector<std::size_t> unmarked() const {
    std::vector<std::size_t> parameters;
    for (std::size_t parameter = 0; parameter < marked_.size(); ++parameter) {
      if (!marked_[parameter]) {
        parameters.push_back(parameter);
      }
    }
    return parameters;
  }

  /// A byte for each parameter, so that a full bucket can work on its own while others are being
  /// marked.
  [[nodiscard]] std::span<Findings> findings() noexcept { return findings_; }

 private:
  const Layout& layout_;
  std::vector<bool> marked_;
  std::vector<Findings> findings_;
  std::vector<std::size_t> missing_;  ///< By bucket.
};

}  // namespace antiphon
