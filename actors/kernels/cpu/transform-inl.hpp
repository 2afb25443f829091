// The loop of every element-wise kernel. Compiled once for each Highway target.

#if defined(ANTIPHON_TRANSFORM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ANTIPHON_TRANSFORM_INL
#undef ANTIPHON_TRANSFORM_INL
#else
#define ANTIPHON_TRANSFORM_INL
#endif

#include "actors/kernels/cpu/formats-inl.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {

/// `out[i] = op(a[i], b[i])`. The tail goes through the same instructions as the rest, so a
/// result cannot depend on where a chunk ends.
template <class Out, class A, class B, class Op>
HWY_INLINE void transform(std::byte* out_bytes, const std::byte* a_bytes, const std::byte* b_bytes,
                          std::size_t count, Op op) {
  const hn::ScalableTag<typename Out::Lane> d;
  const std::size_t lanes = hn::Lanes(d);
  auto* out = reinterpret_cast<typename Out::Stored*>(out_bytes);
  const auto* a = reinterpret_cast<const typename A::Stored*>(a_bytes);
  const auto* b = reinterpret_cast<const typename B::Stored*>(b_bytes);

  std::size_t done = 0;
  for (; done + (4 * lanes) <= count; done += 4 * lanes) {
    auto v0 = op(A::load(d, a + done), B::load(d, b + done));
    auto v1 = op(A::load(d, a + done + lanes), B::load(d, b + done + lanes));
    auto v2 = op(A::load(d, a + done + (2 * lanes)), B::load(d, b + done + (2 * lanes)));
    auto v3 = op(A::load(d, a + done + (3 * lanes)), B::load(d, b + done + (3 * lanes)));
    // One test for all four costs less than making each canonical.
    if (HWY_UNLIKELY(has_nan(d, hn::Add(hn::Add(v0, v1), hn::Add(v2, v3))))) {
      v0 = canonical(d, v0);
      v1 = canonical(d, v1);
      v2 = canonical(d, v2);
      v3 = canonical(d, v3);
    }
    store_pair<Out>(d, v0, v1, out + done);
    store_pair<Out>(d, v2, v3, out + done + (2 * lanes));
  }
  for (; done < count; done += lanes) {
    const std::size_t rest = std::min(lanes, count - done);
    typename Out::Stored out_tail[hn::MaxLanes(d)];
    typename A::Stored a_tail[hn::MaxLanes(d)] = {};
    typename B::Stored b_tail[hn::MaxLanes(d)] = {};
    std::memcpy(a_tail, a_bytes + (done * sizeof *a), rest * sizeof *a);
    std::memcpy(b_tail, b_bytes + (done * sizeof *b), rest * sizeof *b);
    Out::store(d, canonical(d, op(A::load(d, a_tail), B::load(d, b_tail))), out_tail);
    std::memcpy(out_bytes + (done * sizeof *out), out_tail, rest * sizeof *out);
  }
}

}  // namespace antiphon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
