#pragma once

#include <cstdint>
#include <string_view>

namespace antiphon {

inline constexpr std::uint64_t splitmix64_increment = 0x9E37'79B9'7F4A'7C15;

/// SplitMix64's finaliser: a permutation that maps similar numbers to unrelated numbers. It assigns
/// the keys in a parameter server's checkpoints to shards, so it must never change.
constexpr std::uint64_t mix_bits(std::uint64_t x) noexcept {
  x = (x ^ (x >> 30U)) * 0xBF58'476D'1CE4'E5B9;
  x = (x ^ (x >> 27U)) * 0x94D0'49BB'1331'11EB;
  return x ^ (x >> 31U);
}

/// SplitMix64's next number, from the state `x`.
constexpr std::uint64_t splitmix64(std::uint64_t x) noexcept {
  return mix_bits(x + splitmix64_increment);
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
