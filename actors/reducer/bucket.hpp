#pragma once

#include "actors/reducer/layout.hpp"
#include "actors/reducer/tally.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace antiphon {

/// The memory of one bucket, and its share of the hook's state.
class Bucket {
 public:
  /// `memory` has `bytes_for` it.
  Bucket(const Layout& layout, std::size_t index, std::shared_ptr<void> memory);
  [[nodiscard]] static std::size_t bytes_for(const Layout& layout, std::size_t index) noexcept;

  /// Where the program has the gradient of `parameter`, which is among this bucket's.
  [[nodiscard]] const Buffer& gradient(std::size_t parameter) const noexcept;

  /// Brings in the gradients that live elsewhere, and zeros for those that are not used.
  void gather(std::span<const Findings> findings) const;
  /// Hands the hook's results back, and adds what they show to `findings`.
  void scatter(std::span<Findings> findings) const;

  [[nodiscard]] GradBucket view(const Group& group, std::uint64_t step, bool has_data) const;

  std::unique_ptr<HookState> state;

 private:
  std::size_t index_;
  bool is_last_;
  std::span<const std::size_t> members_;  ///< Descending.
  std::vector<Parameter> parameters_;
  std::shared_ptr<void> memory_;
  Buffer buffer_;
  std::vector<Buffer> slots_;
};

}  // namespace antiphon
