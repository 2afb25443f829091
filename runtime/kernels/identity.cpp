#include "runtime/kernels/identity.hpp"

#include "runtime/kernels/number.hpp"

#include <limits>

namespace antiphon {
namespace {

std::uint64_t bits_of_identity(DataType type, RedOpType op) noexcept {
  if (type >= DataType::f16) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    return bits_of_real(type, op == RedOpType::PRODUCT ? 1
                              : op == RedOpType::MIN   ? infinity
                                                       : -infinity);
  }
  const bool is_signed = type >= DataType::i8 && type <= DataType::i64;
  const std::uint64_t sign = is_signed ? std::uint64_t{1} << ((8 * size_of(type)) - 1) : 0;
  const std::uint64_t ones = type == DataType::boolean ? 1 : ~std::uint64_t{0};
  switch (op) {
    case RedOpType::PRODUCT: return 1;
    case RedOpType::MIN: return ones ^ sign;
    case RedOpType::MAX: return sign;
    default: return ones;
  }
}

}  // namespace

std::uint64_t identity_pattern(DataType type, RedOpType op) noexcept {
  if (op < RedOpType::PRODUCT || op > RedOpType::BAND) {
    return 0;
  }
  std::size_t width = 8 * size_of(type);
  std::uint64_t pattern = bits_of_identity(type, op) & (~std::uint64_t{0} >> (64 - width));
  for (; width < 64; width *= 2) {
    pattern |= pattern << width;
  }
  return pattern;
}

}  // namespace antiphon
