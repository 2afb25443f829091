#include "runtime/bytes.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/bytes.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void copy_vectors(std::uint8_t* to, const std::uint8_t* from, std::size_t size) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t lanes = hn::Lanes(d);
  std::size_t done = -reinterpret_cast<std::uintptr_t>(to) % cache_line_bytes;
  std::memcpy(to, from, done);
  for (; done + (4 * lanes) <= size; done += 4 * lanes) {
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

}  // namespace antiphon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace antiphon {

HWY_EXPORT(copy_vectors);

void copy_bytes(std::byte* to, Bytes from) noexcept {
  // Above about 2 KiB glibc's memcpy turns to `rep movsb`, which on AMD Zen 3 is some twenty
  // times slower when the addresses are nearly equal modulo 4 KiB: as those of a ring slot and a
  // large malloc block are.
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
