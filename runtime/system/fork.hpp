#pragma once

#include <atomic>
#include <cstddef>

// A forked child has copies of a runtime's memory and descriptors, but none of its threads, and is
// not the rank.

namespace antiphon {

/// Tells whether the process is still the one that made it, without a system call.
class ForkGuard {
 public:
  ForkGuard();

  [[nodiscard]] bool is_forked_child() const noexcept {
    return forks.load(std::memory_order_relaxed) != forks_at_birth_;
  }

  /// How many times this process and its ancestors were the child of a `fork`.
  static inline std::atomic<unsigned> forks = 0;

 private:
  unsigned forks_at_birth_ = forks.load();
};

/// Has every forked child let go of `socket` at once. Peers learn of a rank's death when its
/// sockets close, which a child's copies would prevent. There is nothing to undo on closing it.
void withhold_from_children(int socket);

/// Makes a shared mapping behave like private memory in a `fork`: the child gets a copy of it, at
/// the same address. Call `stop_copying_for_children` before unmapping it.
void copy_for_children(void* mapping, std::size_t bytes);
void stop_copying_for_children(void* mapping) noexcept;

}  // namespace antiphon
