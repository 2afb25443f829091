// How a kernel's threads get at memory.
//
// A kernel is a value that is called for each index of its launch. A *crew* kernel is called once
// for each thread of each of some crews, whose threads share their work and their results:
//
//     crew.index, crew.count    which crew this is, and of how many
//     crew.thread, crew.size    which thread of it, and of how many
//     crew.sum(x), crew.max(x)  over all its threads, each of which calls it and gets the result
#pragma once

#include "runtime/kernels/portable/arithmetic.hpp"

#include <cstring>

namespace antiphon::portable {

/// What a thread of a GPU moves with one instruction.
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

/// `count` elements at any address, seen as packs of `Lanes`. The last may be short.
template <class T, std::size_t Lanes>
class Packs {
 public:
  using Element = std::remove_const_t<T>;
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  using Value = Pack<Element, Lanes>;

  ANTIPHON_PORTABLE Packs(Byte* data, std::size_t count) : data_(data), count_(count) {}

  [[nodiscard]] ANTIPHON_PORTABLE std::size_t size() const { return packs_for(count_, Lanes); }

  /// What a short pack lacks is zeros.
  [[nodiscard]] ANTIPHON_PORTABLE Value load(std::size_t index) const {
    Value pack{};
    visit(index, pack, []<class U>(U& value, Byte* place, auto is_aligned) {
      if constexpr (is_aligned) {
        value = *reinterpret_cast<const U*>(place);
      } else {
        std::memcpy(&value, place, sizeof value);
      }
    });
    return pack;
  }

  ANTIPHON_PORTABLE void store(std::size_t index, Value pack) const {
    visit(index, pack, []<class U>(U& value, Byte* place, auto is_aligned) {
      if constexpr (is_aligned) {
        *reinterpret_cast<U*>(place) = value;
      } else {
        std::memcpy(place, &value, sizeof value);
      }
    });
  }

 private:
  /// Has `move` move the pack as a whole if it can, and else lane by lane. The loop's length is
  /// fixed, so that the pack can stay in registers.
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
        Byte* const place = start + (lane * sizeof(T));
        address % sizeof(T) == 0 ? move(pack[lane], place, std::true_type())
                                 : move(pack[lane], place, std::false_type());
      }
    }
  }

  Byte* data_;
  std::size_t count_;
};

/// As many lanes as fit a pack of the widest of `Formats`.
template <class... Formats>
inline constexpr std::size_t lanes_for =
    pack_bytes / std::max({sizeof(typename Formats::Stored)...});

}  // namespace antiphon::portable
