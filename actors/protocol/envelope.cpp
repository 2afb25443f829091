#include "actors/protocol/envelope.hpp"

#include "runtime/kernels/region.hpp"

namespace antiphon {

std::vector<std::byte> envelope_body(std::span<const ConstBuffer> parts, bool with_data) {
  const auto data = parts.first(with_data ? parts.size() : 0);

  std::vector<std::byte> body(envelope_body_bytes(parts.size(), total_bytes(data)));
  MutableBytes rest = body;
  const auto put = [&rest](const ConstBuffer& part) {
    Region(part).read(0, rest.first(part.size_bytes()));
    rest = rest.subspan(part.size_bytes());
  };
  for (const ConstBuffer& part : parts.subspan(1)) {
    const Shape shape{part.count(), part.type()};
    put(shape);
  }
  for (const ConstBuffer& part : data) {
    put(part);
  }
  return body;
}

}  // namespace antiphon
