#include "actors/protocol/signature.hpp"

#include "actors/algorithms/collective_traits.hpp"

#include <fmt/format.h>

namespace antiphon {
namespace {

std::string data_text(const Signature& signature) {
  using enum Signature::Variant;
  const std::string shape = to_string(signature.shape);
  switch (signature.variant) {
    case plain: return traits_of(signature.kind).has_blocks ? shape + " for each rank" : shape;
    case uneven: return shape + " in uneven blocks";
    case negotiated: return to_string(signature.shape.type) + " with counts";
    case coalesced: return shape + " in a list of buffers";
    case subgroup: return "its list of ranks";
    default: return "";
  }
}

}  // namespace

const char* name_of(CollectiveKind kind, Signature::Variant variant) noexcept {
  using enum Signature::Variant;
  switch (variant) {
    case coalesced: return traits_of(kind).coalesced_name;
    case split: return "split";
    case subgroup: return "subgroup";
    case duplicate: return "duplicate";
    default: return traits_of(kind).name;
  }
}

std::string to_string(const Signature& signature) {
  const CollectiveTraits& traits = traits_of(signature.kind);
  std::string arguments = signature.kind == CollectiveKind::barrier ? "" : data_text(signature);
  if (traits.has_root && signature.variant < Signature::Variant::split) {
    arguments += fmt::format(", root {}", signature.root);
  }
  if (traits.reduces) {
    arguments += fmt::format(", {}", to_string(signature.reduction));
  }
  if (signature.digest != 0) {
    arguments += fmt::format(", details #{:08x}", signature.digest >> 32U);
  }
  return fmt::format("{}({})", name_of(signature.kind, signature.variant), arguments);
}

}  // namespace antiphon
