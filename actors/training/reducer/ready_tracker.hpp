#pragma once

#include "actors/training/reducer/layout.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace antiphon {

/// The bits below, for one gradient. The ranks combine them at the end of a step.
using GradientFlags = std::uint8_t;
inline constexpr GradientFlags is_used = 1;
inline constexpr GradientFlags has_overflowed = 2;

/// Which gradients have been marked since the last step.
class ReadyTracker {
 public:
  explicit ReadyTracker(const BucketLayout& layout)
      : layout_(layout),
        marked_(layout.parameters().size()),
        flags_(marked_.size()),
        missing_(layout.buckets().size()) {
    reset();
  }

  void reset() noexcept {
    std::fill(marked_.begin(), marked_.end(), false);  // NOLINT(modernize-use-ranges): not for bits
    std::ranges::fill(flags_, 0);
    std::ranges::transform(layout_.buckets(), missing_.begin(), std::ranges::size);
  }

  /// Records that the gradient has a value. Under `no_sync`, a mark does only this.
  void record_use(std::size_t parameter) noexcept { flags_[parameter] = is_used; }
  /// Returns the parameter's bucket, if this was its last unmarked gradient.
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

  /// A separate byte for each parameter, so that a full bucket's hook can update its flags while
  /// other parameters are being marked.
  [[nodiscard]] std::span<GradientFlags> flags() noexcept { return flags_; }

 private:
  const BucketLayout& layout_;
  std::vector<bool> marked_;
  std::vector<GradientFlags> flags_;
  std::vector<std::size_t> missing_;  ///< The number of unmarked gradients in each bucket.
};

}  // namespace antiphon
