#include <antiphon/error.hpp>
#include <antiphon/grad_bucket.hpp>

#include "actors/training/bad_alloc.hpp"
#include "actors/training/hooks/slice.hpp"

#include <fmt/format.h>

namespace antiphon {

std::vector<Buffer> GradBucket::gradients() const try {
  std::vector<Buffer> views;
  views.reserve(parameters().size());
  for (std::size_t first = 0; const Parameter& parameter : parameters()) {
    views.push_back(slice(buffer(), first, parameter.weights.count()));
    first += parameter.weights.count();
  }
  return views;
} catch (...) {
  std::rethrow_exception(current_failure("GradBucket::gradients"));
}

GradBucket GradBucket::with(const Buffer& buffer, HookState* state) const {
  if (buffer.count() != contents_.buffer.count()) {
    throw Error(ErrorCode::invalid_argument, "GradBucket::with",
                fmt::format("`buffer` has {} elements, but the bucket has {}", buffer.count(),
                            contents_.buffer.count()));
  }
  GradBucket other = *this;
  other.contents_.buffer = buffer;
  other.contents_.state = state;
  return other;
}

}  // namespace antiphon
