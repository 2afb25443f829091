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
  /// Its sizes, the outermost first. Left out, it is one row, which PowerSGD cannot compress.
  std::vector<std::size_t> shape{};
  /// Where the program keeps the gradient, which is then copied to its bucket and back. Left out,
  /// the gradient lives in the bucket, and has the type of the weights.
  std::optional<Buffer> gradient{};
};

// NOLINTEND(readability-redundant-member-init)

/// What a hook remembers about one bucket.
class ANTIPHON_API HookState {
 public:
  virtual ~HookState() = default;
  virtual void serialize(Archive& archive) = 0;
};

/// The gradients of some parameters, end to end, as a hook gets them: a cheap view. All that it
/// refers to is that call's alone, until the call's future has completed.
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
  /// The part of `buffer` of each of `parameters`.
  [[nodiscard]] std::vector<Buffer> gradients() const;
  /// Each has its shape. The backward pass may still be reading the weights.
  [[nodiscard]] std::span<const Parameter> parameters() const noexcept {
    return contents_.parameters;
  }
  [[nodiscard]] Device device() const noexcept { return buffer().device(); }
  [[nodiscard]] Stream stream() const noexcept { return buffer().stream(); }

  /// A keyed view for this bucket alone, so its collectives match whenever they are started.
  [[nodiscard]] const Group& group() const noexcept { return contents_.group; }

  /// Counts from 0, in the reverse order of the parameters. Buckets go out in any order.
  [[nodiscard]] std::size_t index() const noexcept { return contents_.index; }
  [[nodiscard]] bool is_last() const noexcept { return contents_.is_last; }
  /// How many steps came before this one.
  [[nodiscard]] std::uint64_t step() const noexcept { return contents_.step; }
  /// False on a rank that has called `join`: its gradients are zeros, and it updates no weights.
  [[nodiscard]] bool has_data() const noexcept { return contents_.has_data; }
  /// What this step's gradients have been multiplied by; see `GradientReducer::set_loss_scale`. A
  /// hook that keeps gradients from earlier steps rescales them when this changes.
  [[nodiscard]] double loss_scale() const noexcept { return contents_.loss_scale; }

  /// What the hook's `make_state` gave for this bucket.
  [[nodiscard]] HookState* state() const noexcept { return contents_.state; }
  /// For a hook that calls another: this bucket, with as many elements elsewhere, and that hook's
  /// state.
  [[nodiscard]] GradBucket with(const Buffer& buffer, HookState* state) const;

 private:
  Contents contents_;
};

}  // namespace antiphon
