#pragma once

#include "actors/messages.hpp"

namespace antiphon {

/// Runs reductions and comm hooks. A worker keeps nothing between messages: each message brings the
/// buffers, the kernel or function, and the progress so far.
///
/// One worker runs on the loop, and gets the collectives with their built-in kernels, since handing
/// a chunk to another thread would cost more than reducing it. The others run users' code off the
/// loop.
class Worker {
 public:
  [[nodiscard]] static bool is_halted() noexcept { return false; }

  static void on(const message::AdvanceCollective& request);
  static void on(const message::CloseCollective& request);
  static void on(message::ReduceCustom& request);
  static void on(const message::RunHook& request);
};

}  // namespace antiphon
