#pragma once

#include <antiphon/detail/continuation.hpp>

#include "runtime/kernels/gpu.hpp"

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace antiphon {

/// One operation's work on a GPU's staging stream. The loop queues commands here without calling
/// CUDA, and the GPU's thread runs them in order. After a command has failed, the rest are dropped.
class DeferredStream final : public detail::PoolTask,
                             public std::enable_shared_from_this<DeferredStream> {
 public:
  using Command = std::function<void()>;

  explicit DeferredStream(Gpu& gpu) noexcept : gpu_(gpu) {}

  // For the loop.

  [[nodiscard]] Gpu& gpu() const noexcept { return gpu_; }
  void push(Command command);
  /// Queues an allocation of device memory, which lasts until `free_all` or `close`. The result is
  /// a placeholder address, to which offsets may be added. A command must `resolve` it.
  [[nodiscard]] std::byte* allocate(std::size_t bytes);
  void free_all();
  /// Pinned memory, if some is at hand. If not, it queues an allocation and a marker, after which
  /// the caller should try again.
  [[nodiscard]] std::optional<Pinned> try_pinned(std::size_t bytes);

  /// Queues a marker, and returns `markers_queued()`.
  std::uint64_t mark();
  [[nodiscard]] std::uint64_t markers_queued() const noexcept { return markers_queued_; }
  /// How many markers the GPU has reached. Throws if a command or the device has failed. Any thread
  /// may call it.
  [[nodiscard]] std::uint64_t markers_reached();
  /// Drops the commands that have not begun, and all later ones.
  void cancel() noexcept;

  // For a command.

  /// The real address for a placeholder. Any other address is returned as it is.
  template <class Byte>
  [[nodiscard]] Byte* resolve(Byte* address) const noexcept {
    std::byte* const real = find_allocation(address);
    return real != nullptr ? real : address;
  }

  // For other threads.

  /// Blocks until `markers_reached()` is `count`. Throws as that does, and after `cancel`.
  void wait_for_markers(std::uint64_t count);
  /// Call it after `cancel`. Frees the memory, and blocks until the GPU has done what it was given.
  void close() noexcept;

 private:
  void run() noexcept override;
  [[nodiscard]] std::byte* find_allocation(const std::byte* address) const noexcept;

  Gpu& gpu_;

  // Only the loop uses these.
  std::uint64_t markers_queued_ = 0;
  std::uint64_t allocations_queued_ = 0;
  std::uint64_t pinned_marker_ = 0;  ///< Follows the last allocation of pinned memory.

  std::mutex mutex_;  ///< For the fields below. It is never held during a call of CUDA.
  std::deque<Command> commands_;
  bool is_submitted_ = false;  ///< To the GPU's thread.
  bool is_cancelled_ = false;
  std::exception_ptr failure_;
  std::deque<Marker> markers_;  ///< Those that have not been seen to be reached.
  std::uint64_t markers_reached_ = 0;

  std::mutex command_mutex_;  ///< Is held while a command runs.
  std::vector<Scratch> allocations_;
};

}  // namespace antiphon
