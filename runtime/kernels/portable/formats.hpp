// Dispatches from a run-time type and reduction to the compile-time format and operation.
#pragma once

#include <antiphon/reduce_op.hpp>

#include "runtime/kernels/kernel.hpp"
#include "runtime/kernels/portable/arithmetic.hpp"

namespace antiphon::portable {

/// The unsigned version of an integer format. Its sums, products and bitwise operations give the
/// same bits.
template <class Format>
using UnsignedFormat = std::conditional_t<std::is_integral_v<typename Format::Lane>,
                                          Plain<Unsigned<sizeof(typename Format::Lane)>>, Format>;

/// Calls `visit(format)`. A complex number is two reals.
template <class Visit>
void with_floats(DataType type, Visit visit) {
  switch (type) {
    case DataType::f16: return visit(F16());
    case DataType::bf16: return visit(Bf16());
    case DataType::f32:
    case DataType::c64: return visit(Plain<float>());
    default: return visit(Plain<double>());
  }
}

template <class Visit>
void with_integers(DataType type, Visit visit) {
  switch (type) {
    case DataType::i8: return visit(Plain<std::int8_t>());
    case DataType::i16: return visit(Plain<std::int16_t>());
    case DataType::i32: return visit(Plain<std::int32_t>());
    case DataType::i64: return visit(Plain<std::int64_t>());
    case DataType::boolean:
    case DataType::u8: return visit(Plain<std::uint8_t>());
    case DataType::u16: return visit(Plain<std::uint16_t>());
    case DataType::u32: return visit(Plain<std::uint32_t>());
    default: return visit(Plain<std::uint64_t>());
  }
}

template <class Visit>
void with_format(DataType type, Visit visit) {
  type < DataType::f16 ? with_integers(type, visit) : with_floats(type, visit);
}

/// Calls `visit(format)` with the format in which an average reads and writes its elements.
template <class Visit>
void with_average_format(DataType type, Visit visit) {
  with_format(type, [&]<class Format>(Format format) {
    if constexpr (std::is_integral_v<typename Format::Lane>) {
      visit(Widened<typename Format::Lane>());
    } else {
      visit(format);
    }
  });
}

/// Calls `visit(format, operation)`, for a reduction that is defined and is not an average.
template <class Visit>
void with_reduction(DataType type, RedOpType op, Visit visit) {
  if (type == DataType::boolean) {
    // Every reduction of booleans is equivalent to a bitwise reduction.
    op = op == RedOpType::SUM || op == RedOpType::MAX       ? RedOpType::BOR
         : op == RedOpType::PRODUCT || op == RedOpType::MIN ? RedOpType::BAND
                                                            : op;
  }
  with_format(type, [&]<class Format>(Format format) {
    if constexpr (std::is_integral_v<typename Format::Lane>) {
      switch (op) {
        case RedOpType::BAND: return visit(UnsignedFormat<Format>(), And());
        case RedOpType::BOR: return visit(UnsignedFormat<Format>(), Or());
        case RedOpType::BXOR: return visit(UnsignedFormat<Format>(), Xor());
        default: break;
      }
    }
    switch (op) {
      case RedOpType::PRODUCT: return visit(UnsignedFormat<Format>(), Product());
      case RedOpType::MIN: return visit(format, Extreme<true>());
      case RedOpType::MAX: return visit(format, Extreme<false>());
      default: return visit(UnsignedFormat<Format>(), Sum());
    }
  });
}

}  // namespace antiphon::portable
