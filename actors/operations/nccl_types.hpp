#pragma once

#include <antiphon/reduce_op.hpp>

#include "transport/nccl/library.hpp"

#include <optional>

// NCCL's names for this library's types and reductions.

namespace antiphon {

/// The type of the numbers that an element consists of.
inline DataType real_type_of(ElementType type) noexcept {
  switch (type.data_type()) {
    case DataType::boolean: return DataType::u8;
    case DataType::c64: return DataType::f32;
    case DataType::c128: return DataType::f64;
    default: return type.data_type();
  }
}

inline std::optional<nccl::Type> nccl_type_of(DataType type) noexcept {
  switch (type) {
    case DataType::i8: return nccl::Type::i8;
    case DataType::u8: return nccl::Type::u8;
    case DataType::i32: return nccl::Type::i32;
    case DataType::u32: return nccl::Type::u32;
    case DataType::i64: return nccl::Type::i64;
    case DataType::u64: return nccl::Type::u64;
    case DataType::f16: return nccl::Type::f16;
    case DataType::bf16: return nccl::Type::bf16;
    case DataType::f32: return nccl::Type::f32;
    case DataType::f64: return nccl::Type::f64;
    default: return std::nullopt;
  }
}

inline std::optional<nccl::Op> nccl_op_of(RedOpType op, ElementType type) noexcept {
  const bool is_boolean = type == DataType::boolean;
  switch (op) {
    case RedOpType::SUM: return is_boolean ? nccl::Op::max : nccl::Op::sum;
    case RedOpType::PRODUCT: return is_boolean ? nccl::Op::min : nccl::Op::product;
    case RedOpType::MIN: return nccl::Op::min;
    case RedOpType::MAX: return nccl::Op::max;
    case RedOpType::AVG: return nccl::Op::average;
    case RedOpType::PREMUL_SUM: return nccl::Op::sum;
    default: return std::nullopt;
  }
}

}  // namespace antiphon
