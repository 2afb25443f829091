#include "actors/protocol/signature.hpp"

#include <fmt/core.h>

#include <array>

namespace antiphon {
namespace {

struct FlowNames {
  const char* plain;
  const char* coalesced = "unknown";
};

constexpr auto flow_names = std::to_array<FlowNames>({
    {"barrier"},
    {"broadcast", "broadcast_coalesced"},
    {"all_reduce", "all_reduce_coalesced"},
    {"reduce", "reduce_coalesced"},
    {"reduce_scatter", "reduce_scatter_coalesced"},
    {"scan"},
    {"exclusive_scan"},
    {"all_gather", "all_gather_coalesced"},
    {"gather"},
    {"scatter"},
    {"all_to_all"},
});

std::string data_text(const Signature& signature) {
  using enum Signature::Variant;
  const std::string shape = to_string(signature.shape);
  const bool divided = signature.kind == CollectiveKind::reduce_scatter ||
                       signature.kind >= CollectiveKind::all_gather;
  switch (signature.variant) {
    case plain: return divided ? shape + " for each rank" : shape;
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
  const auto index = static_cast<std::size_t>(kind);
  const FlowNames names = index < flow_names.size() ? flow_names[index] : FlowNames{"unknown"};
  switch (variant) {
    case coalesced: return names.coalesced;
    case split: return "split";
    case subgroup: return "subgroup";
    case duplicate: return "duplicate";
    default: return names.plain;
  }
}

std::string to_string(const Signature& signature) {
  const CollectiveKind kind = signature.kind;
  std::string arguments = kind == CollectiveKind::barrier ? "" : data_text(signature);
  const bool rooted = kind == CollectiveKind::broadcast || kind == CollectiveKind::reduce ||
                      kind == CollectiveKind::gather || kind == CollectiveKind::scatter;
  if (rooted && signature.variant < Signature::Variant::split) {
    arguments += fmt::format(", root {}", signature.root);
  }
  if (reduces(kind)) {
    arguments += fmt::format(", {}", to_string(signature.reduction));
  }
  if (signature.digest != 0) {
    arguments += fmt::format(", details #{:08x}", signature.digest >> 32U);
  }
  return fmt::format("{}({})", name_of(kind, signature.variant), arguments);
}

}  // namespace antiphon
