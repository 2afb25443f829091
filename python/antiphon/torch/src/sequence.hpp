#pragma once

#include <antiphon/group.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace antiphon::torch_backend {

/// A series of collectives that match between ranks in the order of their calls.
///
/// A process group has a main sequence. The callbacks of each collective's future get their own
/// sequence, on a key, because ranks may run the callbacks of different futures in any order.
struct Sequence {
  /// The main sequence of a process group.
  explicit Sequence(const Group& whole_group) : group(whole_group), main(this) {}
  Sequence(const Sequence& parent, const Group& key) : group(key), main(parent.main) {}

  /// The key for the parts of the collective `number`, if it has several.
  [[nodiscard]] Group key_for_parts(std::uint64_t number) const;
  /// A key for a DDP hook or a monitored barrier. `number` counts from 1.
  [[nodiscard]] Group key_for_program(std::uint64_t number) const;
  /// Makes the sequence for the callbacks of the collective `number`.
  [[nodiscard]] std::shared_ptr<Sequence> for_callbacks(std::uint64_t number) const;
  /// Makes the sequence for the callbacks that the call `number` of a DDP hook attaches.
  [[nodiscard]] std::shared_ptr<Sequence> for_hook_call(std::uint64_t number) const;

  const Group group;
  const void* const main;  ///< Identifies the process group.
  std::atomic<std::uint64_t> collective_count = 0;
};

/// Says which sequence a callback's collectives belong to, in each process group. Copies share
/// their sequences.
class CallbackScope {
 public:
  /// The scope outside callbacks, which uses each group's main sequence.
  CallbackScope() = default;
  /// The scope for the callbacks that the call `number` of a DDP hook attaches.
  explicit CallbackScope(std::uint64_t number);

  /// This scope, but with `sequence` for the process group of `sequence`.
  [[nodiscard]] CallbackScope with(std::shared_ptr<Sequence> sequence) const;
  /// The sequence for the process group whose main sequence is `main`.
  [[nodiscard]] std::shared_ptr<Sequence> sequence(const std::shared_ptr<Sequence>& main) const;

  /// The calling thread's scope.
  static CallbackScope& current() noexcept;

 private:
  using Sequences = std::vector<std::shared_ptr<Sequence>>;

  struct HookCall {
    std::uint64_t number = 0;
    std::mutex mutex;
    Sequences sequences;  ///< Made on first use.
  };

  Sequences sequences_;
  std::shared_ptr<HookCall> hook_call_;
};

}  // namespace antiphon::torch_backend
