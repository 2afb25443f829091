// The loop of every element-wise kernel. Compiled once for each Highway target.

#if defined(ANTIPHON_TRANSFORM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ANTIPHON_TRANSFORM_INL
#undef ANTIPHON_TRANSFORM_INL
#else
#define ANTIPHON_TRANSFORM_INL
#endif

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "runtime/kernels/cpu/formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {

struct Identity {
  template <class V>
  HWY_INLINE V operator()(V a, V /*b*/) const {
    return a;
  }
};

struct IgnoreRead {
  HWY_INLINE void operator()(std::size_t /*first*/) const {}
};

/// `out[i] = op(a[i], b[i])`. The tail goes through the same instructions as the rest, so a
/// result cannot depend on where a chunk ends.
///
/// `on_read` is called with the first index of each group of four vectors, once they have been
/// read.
template <class Out, class A, class B, class Op, class OnRead = IgnoreRead>
HWY_INLINE void transform(std::byte* out_bytes, const std::byte* a_bytes, const std::byte* b_bytes,
                          std::size_t count, Op op, OnRead on_read = {}) {
  const hn::ScalableTag<typename Out::Lane> d;
  const std::size_t lanes = hn::Lanes(d);
  auto* out = reinterpret_cast<typename Out::Stored*>(out_bytes);
  const auto* a = reinterpret_cast<const typename A::Stored*>(a_bytes);
  const auto* b = reinterpret_cast<const typename B::Stored*>(b_bytes);

  using Pair = Pairs<Out, A, B>;
  std::size_t done = 0;
  for (; done + (4 * lanes) <= count; done += 4 * lanes) {
    const std::size_t later = done + (2 * lanes);
    auto v0 = op(Pair::template first<A>(d, a + done), Pair::template first<B>(d, b + done));
    auto v1 = op(Pair::template second<A>(d, a + done), Pair::template second<B>(d, b + done));
    auto v2 = op(Pair::template first<A>(d, a + later), Pair::template first<B>(d, b + later));
    auto v3 = op(Pair::template second<A>(d, a + later), Pair::template second<B>(d, b + later));
    on_read(done);
    // One NaN test for all four vectors costs less than making each vector canonical.
    if (HWY_UNLIKELY(has_nan(d, hn::Add(hn::Add(v0, v1), hn::Add(v2, v3))))) {
      v0 = canonical(d, v0);
      v1 = canonical(d, v1);
      v2 = canonical(d, v2);
      v3 = canonical(d, v3);
    }
    Pair::store(d, v0, v1, out + done);
    Pair::store(d, v2, v3, out + later);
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
