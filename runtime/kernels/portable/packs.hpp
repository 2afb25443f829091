// Vectorised memory access for the GPU kernels.
//
// A kernel is a function object that is called for each index of its launch. A *block* kernel is
// called once for each thread of each thread block, with an argument that describes the block:
//
//     block.index, block.count    the block's index, and the number of blocks
//     block.thread, block.size    the thread's index, and the number of threads in the block
//     block.sum(x), block.max(x)  an all-reduce over the block's threads
#pragma once

#include "runtime/kernels/portable/arithmetic.hpp"

#include <cstring>

namespace antiphon::portable {

/// The bytes that a GPU thread loads or stores with one instruction.
inline constexpr std::size_t pack_bytes = 16;

constexpr std::size_t packs_for(std::size_t count, std::size_t lanes) noexcept {
  return (count + lanes - 1) / lanes;
}

template <class T, std::size_t Lanes>
struct alignas(sizeof(T) * Lanes) Pack {
  ANTIPHON_PORTABLE T& operator[](std::size_t lane) { return lanes[lane]; }
  ANTIPHON_PORTABLE const T& operator[](std::size_t lane) const { return lanes[lane]; }
  T lanes[Lanes];
};

/// `count` elements at any address, seen as packs of `Lanes` elements. The last pack may be
/// partial.
template <class T, std::size_t Lanes>
class Packs {
 public:
  using Element = std::remove_const_t<T>;
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  using Value = Pack<Element, Lanes>;

  ANTIPHON_PORTABLE Packs(Byte* data, std::size_t count) : data_(data), count_(count) {}

  [[nodiscard]] ANTIPHON_PORTABLE std::size_t size() const { return packs_for(count_, Lanes); }

  /// Pads a partial pack with zeros.
  [[nodiscard]] ANTIPHON_PORTABLE Value load(std::size_t index) const {
    Value pack{};
    visit(index, pack, []<class U>(U& value, Byte* element, auto is_aligned) {
      if constexpr (is_aligned) {
        value = *reinterpret_cast<const U*>(element);
      } else {
        std::memcpy(&value, element, sizeof value);
      }
    });
    return pack;
  }

  ANTIPHON_PORTABLE void store(std::size_t index, Value pack) const {
    visit(index, pack, []<class U>(U& value, Byte* element, auto is_aligned) {
      if constexpr (is_aligned) {
        *reinterpret_cast<U*>(element) = value;
      } else {
        std::memcpy(element, &value, sizeof value);
      }
    });
  }

 private:
  /// Calls `move` for the whole pack if it is complete and aligned, and otherwise for each lane.
  /// The loop's length is fixed, so that the pack can stay in registers.
  template <class Move>
  ANTIPHON_PORTABLE void visit(std::size_t index, Value& pack, Move move) const {
    Byte* const start = data_ + (index * sizeof pack);
    const auto address = reinterpret_cast<std::uintptr_t>(data_);
    const std::size_t rest = count_ - (index * Lanes);
    if (rest >= Lanes && address % sizeof pack == 0) {
      move(pack, start, std::true_type());
      return;
    }
    for (std::size_t lane = 0; lane < Lanes; ++lane) {
      if (lane < rest) {
        Byte* const element = start + (lane * sizeof(T));
        address % sizeof(T) == 0 ? move(pack[lane], element, std::true_type())
                                 : move(pack[lane], element, std::false_type());
      }
    }
  }

  Byte* data_;
  std::size_t count_;
};

/// The number of elements of the widest of `Formats` that fit in a pack.
template <class... Formats>
inline constexpr std::size_t lanes_for =
    pack_bytes / std::max({sizeof(typename Formats::Stored)...});

}  // namespace antiphon::portable
