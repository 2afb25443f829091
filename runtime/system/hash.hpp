#pragma once

#include <cstdint>
#include <string_view>

namespace antiphon {

/// SplitMix64's mixing function: a permutation that maps similar numbers to unrelated numbers.
constexpr std::uint64_t splitmix64(std::uint64_t x) noexcept {
  x += 0x9E37'79B9'7F4A'7C15;
  x = (x ^ (x >> 30U)) * 0xBF58'476D'1CE4'E5B9;
  x = (x ^ (x >> 27U)) * 0x94D0'49BB'1331'11EB;
  return x ^ (x >> 31U);
}

/// Combines `value` with a running hash.
constexpr std::uint64_t hash_combine(std::uint64_t hash, std::uint64_t value) noexcept {
  return splitmix64(splitmix64(hash) ^ value);
}

constexpr std::uint64_t hash_combine(std::uint64_t hash, std::string_view text) noexcept {
  for (const char letter : text) {
    hash = hash_combine(hash, static_cast<unsigned char>(letter));
  }
  return hash;
}

}  // namespace antiphon
