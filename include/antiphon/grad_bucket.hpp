#pragma once

#include <antiphon/archive.hpp>
#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>
#include <antiphon/group.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace antiphon {

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp

/// A tensor that is being trained. Its buffers are borrowed, contiguous, and of f16, bf16, f32 or
/// f64.
struct Parameter {
  std::string name;
  Buffer weights;
  /// The dimensions, outermost first. The default is one row, which PowerSGD cannot compress.
  std::vector<std::size_t> shape{};
  /// The program's own gradient buffer, which is copied to the bucket and back. By default the
  /// gradient lives in the bucket, and has the type of the weights.
  std::optional<Buffer> gradient{};
};

// NOLINTEND(readability-redundant-member-init)

/// A hook's state for one bucket.
class ANTIPHON_API HookState {
 public:
  virtual ~HookState() = default;
  virtual void serialize(Archive& archive) = 0;
};

/// A cheap view of the concatenated gradients of some parameters. A call of a hook has exclusive
/// use of everything that the view refers to, until the call's future has completed.
class ANTIPHON_API GradBucket {
 public:
  struct Contents {
    Group group;
    Buffer buffer;
    std::span<const Parameter> parameters;
    HookState* state = nullptr;
    std::size_t index = 0;
    bool is_last = true;
    std::uint64_t step = 0;
    bool has_data = true;
    double loss_scale = 1;
  };

  /// For a reducer, or a test of a hook.
  explicit GradBucket(Contents contents) noexcept : contents_(std::move(contents)) {}

  /// This rank's gradients, which the hook replaces by the mean over the ranks.
  [[nodiscard]] const Buffer& buffer() const noexcept { return contents_.buffer; }
  /// The slice of `buffer` for each of `parameters`.
  [[nodiscard]] std::vector<Buffer> gradients() const;
  /// The parameters, with their shapes filled in. The backward pass may still be reading the
  /// weights.
  [[nodiscard]] std::span<const Parameter> parameters() const noexcept {
    return contents_.parameters;
  }
  [[nodiscard]] Device device() const noexcept { return buffer().device(); }
  [[nodiscard]] Stream stream() const noexcept { return buffer().stream(); }

  /// A keyed view of the group for this bucket alone, so that buckets may start their collectives
  /// in any order.
  [[nodiscard]] const Group& group() const noexcept { return contents_.group; }

  /// Counts from 0, in the reverse order of the parameters. Buckets are reduced in any order.
  [[nodiscard]] std::size_t index() const noexcept { return contents_.index; }
  [[nodiscard]] bool is_last() const noexcept { return contents_.is_last; }
  /// How many steps came before this one.
  [[nodiscard]] std::uint64_t step() const noexcept { return contents_.step; }
  /// False on a rank that has called `join`: its gradients are zeros, and it updates no weights.
  [[nodiscard]] bool has_data() const noexcept { return contents_.has_data; }
  /// The factor by which this step's gradients have been multiplied; see
  /// `GradientReducer::set_loss_scale`. A hook that keeps gradients from earlier steps rescales
  /// them when the factor changes.
  [[nodiscard]] double loss_scale() const noexcept { return contents_.loss_scale; }

  /// The state that the hook's `make_state` returned for this bucket.
  [[nodiscard]] HookState* state() const noexcept { return contents_.state; }
  /// Returns this bucket with another buffer of the same count, and another state. It is for a hook
  /// that wraps another hook.
  [[nodiscard]] GradBucket with(const Buffer& buffer, HookState* state) const;

 private:
  Contents contents_;
};

}  // namespace antiphon
