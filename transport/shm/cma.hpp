#pragma once

#include "runtime/kernels/bytes.hpp"

#include <cstdint>

// Cross-memory attach (CMA): the kernel copies from another process, by `process_vm_readv`.

namespace antiphon {

/// Identifies a process. A pid alone would not, since pids are reused, and differ between
/// namespaces. So each read also fetches a random token from the process's private memory.
struct ProcessId {
  /// This process. `token` must keep its place and value for as long as others may read.
  [[nodiscard]] static ProcessId of_this_process(const std::uint64_t& token) noexcept;

  std::int64_t pid = 0;
  std::uint64_t token_address = 0;
  std::uint64_t token = 0;
};

/// Fills `to`, which may be empty, from `address` in `process`. Returns 0, or an `errno` value:
/// `ESRCH` if that process has ended, or the pid is another's.
[[nodiscard]] int read_process_memory(const ProcessId& process, std::uint64_t address,
                                      MutableBytes to) noexcept;

/// Whether the kernel can copy from `bytes` of this process. It cannot from memory that a device's
/// driver has mapped. Only the first byte is tried.
[[nodiscard]] bool is_readable_by_cma(const ProcessId& own_process, Bytes bytes) noexcept;

}  // namespace antiphon
