// The element-wise GPU kernels. A kernel's `size` is the number of indices to launch.
#pragma once

#include "runtime/kernels/portable/packs.hpp"

namespace antiphon::portable {

/// `out = op(in)`
template <class Out, class In, class Op>
struct Map {
  static constexpr std::size_t lanes = lanes_for<Out, In>;

  [[nodiscard]] std::size_t size() const { return out.size(); }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const auto values = in.load(index);
    Pack<typename Out::Stored, lanes> result{};
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      result[lane] = Out::store(static_cast<typename Out::Lane>(op(In::load(values[lane]))));
    }
    out.store(index, result);
  }

  Packs<typename Out::Stored, lanes> out;
  Packs<const typename In::Stored, lanes> in;
  Op op;
};

/// `out = op(a, b)`
template <class Out, class A, class B, class Op>
struct Zip {
  static constexpr std::size_t lanes = lanes_for<Out, A, B>;

  [[nodiscard]] std::size_t size() const { return out.size(); }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const auto left = a.load(index);
    const auto right = b.load(index);
    Pack<typename Out::Stored, lanes> result{};
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      result[lane] = Out::store(op(A::load(left[lane]), B::load(right[lane])));
    }
    out.store(index, result);
  }

  Packs<typename Out::Stored, lanes> out;
  Packs<const typename A::Stored, lanes> a;
  Packs<const typename B::Stored, lanes> b;
  Op op;
};

struct Fill {
  [[nodiscard]] std::size_t size() const { return out.size(); }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    Pack<std::uint8_t, pack_bytes> bytes{};
    for (std::size_t lane = 0; lane < pack_bytes; ++lane) {
      bytes[lane] = static_cast<std::uint8_t>(pattern >> (8 * (lane % sizeof pattern)));
    }
    out.store(index, bytes);
  }

  Packs<std::uint8_t, pack_bytes> out;
  std::uint64_t pattern;
};

/// All lengths are in `Word`s.
template <class Word>
struct CopyRows {
  [[nodiscard]] std::size_t size() const { return rows * width; }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const std::size_t row = index / width;
    const std::size_t column = index % width;
    to[(row * to_stride) + column] = from[(row * from_stride) + column];
  }

  Word* to;
  std::size_t to_stride;
  const Word* from;
  std::size_t from_stride;
  std::size_t width;
  std::size_t rows;
};

/// A block kernel. Each thread block finds the bits of the largest magnitude in its share.
template <class Bits>
struct MaxMagnitudeBits {
  static constexpr std::size_t lanes = pack_bytes / sizeof(Bits);

  template <class ThreadBlock>
  ANTIPHON_PORTABLE void operator()(ThreadBlock& block) const {
    Bits own = 0;
    for (std::size_t index = (block.index * block.size) + block.thread; index < in.size();
         index += block.count * block.size) {
      const auto values = in.load(index);
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        own = std::max(own, magnitude_bits(values[lane]));
      }
    }
    const std::uint64_t greatest = block.max(own);
    if (block.thread == 0) {
      results[block.index] = greatest;
    }
  }

  std::uint64_t* results;
  Packs<const Bits, lanes> in;
};

}  // namespace antiphon::portable
