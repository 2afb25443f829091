#pragma once

#include <atomic>
#include <cstdint>

// Faults that a test can inject into the fake NCCL, and counters that it can read.

namespace test::fake_nccl {

enum class Stage : std::uint8_t {
  none,
  connecting,
  launching,
  running,
  /// The call blocks until an abort, as when it connects to a peer that has died.
  blocking,
};

/// What a kernel does when its peer has gone. Real NCCL shows all three, depending on its
/// transport.
enum class OnPeerLoss : std::uint8_t { hangs, reports, ends_with_garbage };

struct Faults {
  /// The next communicator to reach this stage gets an asynchronous error, and makes no more
  /// progress.
  std::atomic<Stage> failure = Stage::none;
  std::atomic<OnPeerLoss> on_peer_loss = OnPeerLoss::hangs;
  /// The communicators that have been created and not aborted.
  std::atomic<int> communicators = 0;
  /// The kernels that have started and not ended.
  std::atomic<int> kernels = 0;
  std::atomic<int> launches = 0;
  /// NCCL starts a thread for each call on a non-blocking communicator.
  std::atomic<int> threads_started = 0;
};

[[nodiscard]] Faults& faults_of(int gpu);

}  // namespace test::fake_nccl
