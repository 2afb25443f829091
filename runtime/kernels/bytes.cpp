#include "runtime/kernels/bytes.hpp"

#include "runtime/system/prefetch.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/bytes.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void copy_vectors(std::uint8_t* to, const std::uint8_t* from, std::size_t size) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t lanes = hn::Lanes(d);
  const Bytes target = std::as_bytes(std::span(to, size));
  prefetch_for_writing(target.first(write_ahead_bytes));
  std::size_t done = -reinterpret_cast<std::uintptr_t>(to) % cache_line_bytes;
  std::memcpy(to, from, done);
  for (; done + (4 * lanes) <= size; done += 4 * lanes) {
    prefetch_ahead(target, done, 4 * lanes);
    const auto first = hn::LoadU(d, from + done);
    const auto second = hn::LoadU(d, from + done + lanes);
    const auto third = hn::LoadU(d, from + done + (2 * lanes));
    const auto fourth = hn::LoadU(d, from + done + (3 * lanes));
    hn::StoreU(first, d, to + done);
    hn::StoreU(second, d, to + done + lanes);
    hn::StoreU(third, d, to + done + (2 * lanes));
    hn::StoreU(fourth, d, to + done + (3 * lanes));
  }
  std::memcpy(to + done, from + done, size - done);
}

void stream_lines(std::uint8_t* to, const std::uint8_t* from, std::size_t size) {
  // The hardware prefetcher stops at each page boundary.
  constexpr std::size_t read_ahead_bytes = 2 * kibibyte;
  const hn::CappedTag<std::uint8_t, cache_line_bytes> d;
  for (std::size_t done = 0; done < size; done += hn::Lanes(d)) {
    __builtin_prefetch(from + std::min(done + read_ahead_bytes, size - 1), 0, /*locality=*/2);
    hn::Stream(hn::LoadU(d, from + done), d, to + done);
  }
  hwy::FlushStream();
}

void fill_lines(std::uint64_t* to, std::size_t words, std::uint64_t pattern, bool bypass_cache) {
  const hn::CappedTag<std::uint64_t, cache_line_bytes / sizeof pattern> d;
  const auto vector = hn::Set(d, pattern);
  for (std::size_t done = 0; done < words; done += hn::Lanes(d)) {
    bypass_cache ? hn::Stream(vector, d, to + done) : hn::Store(vector, d, to + done);
  }
  hwy::FlushStream();
}

}  // namespace antiphon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace antiphon {

HWY_EXPORT(copy_vectors);
HWY_EXPORT(stream_lines);
HWY_EXPORT(fill_lines);

namespace {

/// Splits memory into whole cache lines, and the bytes before and after them.
struct CacheLineSplit {
  explicit CacheLineSplit(MutableBytes all) noexcept
      : head(all.first(std::min(all.size(), -address_of(all) % cache_line_bytes))),
        whole(all.subspan(head.size(),
                          (all.size() - head.size()) / cache_line_bytes * cache_line_bytes)),
        tail(all.subspan(head.size() + whole.size())) {}

  MutableBytes head;
  MutableBytes whole;
  MutableBytes tail;
};

}  // namespace

bool prefers_non_temporal_stores([[maybe_unused]] std::size_t bytes) noexcept {
#ifdef __x86_64__
  // Non-temporal stores save a third of the time on Ice Lake, Intel's first server with VBMI2, but
  // are slower on AMD's Zen 3 (`antiphon-bench --ops all_gather --sizes 16M`).
  return bytes > cached_bytes && __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512vbmi2");
#else
  return false;
#endif
}

void copy_non_temporal(std::byte* to, Bytes from) noexcept {
  const auto [head, whole, tail] = CacheLineSplit({to, from.size()});
  copy_bytes(head.data(), from.first(head.size()));
  HWY_DYNAMIC_DISPATCH(stream_lines)
  (reinterpret_cast<std::uint8_t*>(whole.data()),
   reinterpret_cast<const std::uint8_t*>(from.data() + head.size()), whole.size());
  copy_bytes(tail.data(), from.last(tail.size()));
}

void fill_bytes(MutableBytes to, std::uint64_t pattern, bool bypass_cache) noexcept {
  const auto fill_slowly = [&](std::size_t first, MutableBytes part) {
    for (std::byte& byte : part) {
      byte = std::as_bytes(std::span(&pattern, 1))[first++ % sizeof pattern];
    }
  };
  const auto [head, whole, tail] = CacheLineSplit(to);
  std::uint64_t word = 0;
  fill_slowly(0, head);
  fill_slowly(head.size(), std::as_writable_bytes(std::span(&word, 1)));
  fill_slowly(head.size(), tail);
  HWY_DYNAMIC_DISPATCH(fill_lines)
  (reinterpret_cast<std::uint64_t*>(whole.data()), whole.size() / sizeof word, word, bypass_cache);
}

void copy_bytes(std::byte* to, Bytes from) noexcept {
  // Above about 2 KiB, glibc's memcpy uses `rep movsb`. On AMD's Zen 3 that is about twenty times
  // slower when the addresses are nearly equal modulo 4 KiB, as those of a ring slot and a large
  // malloc block are.
  if (from.size() > 2 * kibibyte) {
    HWY_DYNAMIC_DISPATCH(copy_vectors)
    (reinterpret_cast<std::uint8_t*>(to), reinterpret_cast<const std::uint8_t*>(from.data()),
     from.size());
  } else if (!from.empty()) {
    std::memcpy(to, from.data(), from.size());
  }
}

}  // namespace antiphon
#endif
