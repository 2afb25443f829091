#include <antiphon/half.hpp>

#include "runtime/kernels/half_bits.hpp"

namespace antiphon {

Float16::Float16(float value) noexcept : bits_(half_bits::to_f16(value)) {}
Float16::operator float() const noexcept { return half_bits::from_f16(bits_); }

BFloat16::BFloat16(float value) noexcept : bits_(half_bits::to_bf16(value)) {}
BFloat16::operator float() const noexcept { return half_bits::from_bf16(bits_); }

}  // namespace antiphon
