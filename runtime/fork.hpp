#pragma once

#include <atomic>

// A forked child has copies of a runtime's memory and descriptors, but none of its threads, and is
// not the rank.

namespace antiphon {

/// Tells whether the process is still the one that made it, without a system call.
class Birthplace {
 public:
  Birthplace();

  [[nodiscard]] bool left_behind() const noexcept {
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

}  // namespace antiphon
