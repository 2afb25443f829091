#include "actors/signature.hpp"

#include <fmt/core.h>

namespace antiphon {

const char* name_of(CollectiveKind kind) noexcept {
  switch (kind) {
    case CollectiveKind::barrier: return "barrier";
    case CollectiveKind::broadcast: return "broadcast";
    case CollectiveKind::all_reduce: return "all_reduce";
  }
  return "unknown";
}

std::string to_string(const Shape& shape) {
  return fmt::format("{}[{}]", to_string(shape.type), shape.count);
}

std::string to_string(const Signature& signature) {
  std::string arguments;
  if (signature.kind == CollectiveKind::broadcast) {
    arguments = fmt::format("{}, root {}", to_string(signature.shape), signature.root);
  } else if (signature.kind == CollectiveKind::all_reduce) {
    arguments = fmt::format("{}, {}", to_string(signature.shape), to_string(signature.reduction));
  }
  return fmt::format("{}({})", name_of(signature.kind), arguments);
}

}  // namespace antiphon
