#pragma once

#include <atomic>
#include <cstddef>

// A forked child has copies of a runtime's memory and descriptors, but none of its threads, and is
// not the rank.

namespace antiphon {

/// Tells, without a system call, whether the process has forked since this object was made, and is
/// the child.
class ForkGuard {
 public:
  ForkGuard();

  [[nodiscard]] bool is_forked_child() const noexcept {
    return forks.load(std::memory_order_relaxed) != forks_at_construction_;
  }

  /// How many times this process and its ancestors were the child of a `fork`.
  static inline std::atomic<unsigned> forks = 0;

 private:
  unsigned forks_at_construction_ = forks.load();
};

/// Makes every forked child close its copy of `socket` at once. Peers learn of a rank's death when
/// its sockets close, which a child's copies would prevent. Closing the socket needs no other call.
void close_on_fork(int socket);

/// Makes a shared mapping behave like private memory in a `fork`: the child gets a copy of it, at
/// the same address. Call `stop_copy_on_fork` before unmapping it.
void copy_on_fork(void* mapping, std::size_t bytes);
void stop_copy_on_fork(void* mapping) noexcept;

}  // namespace antiphon
