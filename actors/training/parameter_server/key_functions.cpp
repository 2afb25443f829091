// The public functions of a key: its shard, and its initial values.

#include <antiphon/error.hpp>
#include <antiphon/parameter_server/table.hpp>

#include "actors/training/parameter_server/protocol.hpp"
#include "runtime/system/hash.hpp"

#include <cmath>
#include <numbers>

namespace antiphon::ps {
namespace {

/// SplitMix64. The standard's distributions would give other numbers with another library.
class RowRandom {
 public:
  RowRandom(std::uint64_t seed, Key key) noexcept : state_(mix_bits(splitmix64(seed) ^ key)) {}

  /// At least 0, and less than 1.
  double next() noexcept {
    state_ += splitmix64_increment;
    return static_cast<double>(mix_bits(state_) >> 11U) * 0x1p-53;
  }

 private:
  std::uint64_t state_;
};

}  // namespace

int shard_of(Key key, int shards) noexcept {
  return static_cast<int>(((mix_bits(key) >> 32U) * static_cast<std::uint32_t>(shards)) >> 32U);
}

Initializer uniform(float low, float high, std::uint64_t seed) {
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    throw Error(ErrorCode::invalid_argument, "ps::uniform",
                "`low` and `high` must be finite, and `low` must not exceed `high`");
  }
  return [=](Key key, std::span<float> values) {
    RowRandom random(seed, key);
    for (float& value : values) {
      value = static_cast<float>(low + ((double{high} - low) * random.next()));
    }
  };
}

Initializer normal(float mean, float deviation, std::uint64_t seed) {
  if (!std::isfinite(mean) || !std::isfinite(deviation) || deviation < 0) {
    throw Error(ErrorCode::invalid_argument, "ps::normal",
                "`mean` and `deviation` must be finite, and `deviation` must not be negative");
  }
  return [=](Key key, std::span<float> values) {
    RowRandom random(seed, key);
    for (std::size_t i = 0; i < values.size(); i += 2) {  // The Box-Muller transform.
      const double radius = deviation * std::sqrt(-2 * std::log(1 - random.next()));
      const double angle = 2 * std::numbers::pi * random.next();
      values[i] = static_cast<float>(mean + (radius * std::cos(angle)));
      if (i + 1 < values.size()) {
        values[i + 1] = static_cast<float>(mean + (radius * std::sin(angle)));
      }
    }
  };
}

}  // namespace antiphon::ps
