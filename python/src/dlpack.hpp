#pragma once

#include <antiphon/data_type.hpp>

#include <nanobind/ndarray.h>

#include <array>

namespace antiphon::python {

/// DLPack's code for a type of number. The code and the size identify the type.
struct NumberKind {
  DataType type;
  nanobind::dlpack::dtype_code code;
};

inline constexpr auto number_kinds = [] {
  using enum DataType;
  using enum nanobind::dlpack::dtype_code;
  return std::to_array<NumberKind>({{f32, Float},
                                    {f64, Float},
                                    {f16, Float},
                                    {bf16, Bfloat},
                                    {i8, Int},
                                    {i16, Int},
                                    {i32, Int},
                                    {i64, Int},
                                    {u8, UInt},
                                    {u16, UInt},
                                    {u32, UInt},
                                    {u64, UInt},
                                    {c64, Complex},
                                    {c128, Complex},
                                    {boolean, Bool}});
}();

/// The contents of a DLPack 1 capsule. A capsule of an earlier version starts with the tensor.
struct VersionedTensor {
  static constexpr std::uint64_t read_only = 1;

  std::uint32_t major;
  std::uint32_t minor;
  void* manager;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  nanobind::dlpack::dltensor tensor;
};

}  // namespace antiphon::python
