#include "runtime/kernels/kernel.hpp"

#include <bit>

namespace antiphon {

Scaling Scaling::of_average(DataType type, int contributors, int group_size) noexcept {
  // A single value is never combined, and so is never scaled.
  const bool scales = !is_integer(type) && contributors > 1;
  const double scale = 1.0 / std::bit_ceil(static_cast<unsigned>(group_size));
  return {scale, scales ? contributors * scale : contributors};
}

bool is_defined(RedOpType op, DataType type) noexcept {
  const bool boolean = type == DataType::boolean;
  const bool complex = type == DataType::c64 || type == DataType::c128;
  switch (op) {
    case RedOpType::SUM: return is_real(type) || complex || boolean;
    case RedOpType::AVG:
    case RedOpType::PREMUL_SUM: return is_real(type) || complex;
    case RedOpType::PRODUCT:
    case RedOpType::MIN:
    case RedOpType::MAX: return is_real(type) || boolean;
    case RedOpType::BAND:
    case RedOpType::BOR:
    case RedOpType::BXOR: return is_integer(type) || boolean;
    case RedOpType::CUSTOM: break;
  }
  return false;
}

}  // namespace antiphon
