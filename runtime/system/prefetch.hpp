#pragma once

#include "runtime/kernels/bytes.hpp"

#include <cstddef>

namespace antiphon {

inline void prefetch_for_writing(const void* line) noexcept {
#ifdef __x86_64__
  asm volatile("prefetchw (%0)" : : "r"(line));  // The builtin would need -mprfchw.
#else
  __builtin_prefetch(line, 1);
#endif
}

inline void prefetch_for_writing(Bytes bytes) noexcept {
  for (std::size_t at = 0; at < bytes.size(); at += cache_line_bytes) {
    prefetch_for_writing(&bytes[at]);
  }
}

/// How far ahead of its stores a loop prefetches. Without that, a store to a cache line that
/// another core has read waits for most of the transfer between the cores (`antiphon-bench --ops
/// broadcast`).
inline constexpr std::size_t write_ahead_bytes = 1024;

/// Prefetches for a loop that fills `target`, and is about to write `bytes` at `offset`.
inline void prefetch_ahead(Bytes target, std::size_t offset, std::size_t bytes) noexcept {
  if (offset + write_ahead_bytes + bytes <= target.size()) {
    prefetch_for_writing(target.subspan(offset + write_ahead_bytes, bytes));
  }
}

}  // namespace antiphon
