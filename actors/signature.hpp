#pragma once

#include <antiphon/data_type.hpp>
#include <antiphon/reduce_op.hpp>

#include <cstdint>
#include <string>

namespace antiphon {

enum class CollectiveKind : std::uint8_t { barrier, broadcast, all_reduce };

const char* name_of(CollectiveKind kind) noexcept;

/// The type and count of a buffer, as they travel.
struct Shape {
  std::uint64_t count = 0;
  ElementType type;

  friend bool operator==(const Shape&, const Shape&) = default;
};

/// "f32[100]"
std::string to_string(const Shape& shape);

/// What must be the same in every rank's call of a collective.
struct Signature {
  CollectiveKind kind = CollectiveKind::barrier;
  RedOpType reduction = RedOpType::SUM;
  std::uint16_t reserved = 0;
  std::int32_t root = 0;
  Shape shape{};

  friend bool operator==(const Signature&, const Signature&) = default;
};

/// "all_reduce(f32[100], SUM)"
std::string to_string(const Signature& signature);

}  // namespace antiphon
