#pragma once

#include "actors/protocol/codec.hpp"
#include "actors/protocol/context.hpp"
#include "runtime/system/bounded_map.hpp"

#include <algorithm>
#include <cstddef>
#include <optional>

namespace antiphon {

/// Why contexts have failed, for the calls that come late. It remembers the codes of the latest
/// `capacity` contexts, and the texts of fewer.
class FailedContexts {
 public:
  explicit FailedContexts(std::size_t capacity) noexcept
      : codes_(capacity), errors_(std::min(capacity, max_texts)) {}

  [[nodiscard]] bool contains(Context context) const noexcept { return codes_.contains(context); }

  /// If `context` has failed before, its first error stays.
  void add(Context context, const Error& error) {
    if (!contains(context)) {
      codes_.set(context, error.code());
      errors_.set(context, error);
    }
  }

  [[gnu::cold, gnu::noinline]] [[nodiscard]] std::optional<Error> find(Context context) const {
    const ErrorCode* const code = codes_.find(context);
    if (code == nullptr) {
      return std::nullopt;
    }
    const Error* const error = errors_.find(context);
    return error != nullptr
               ? *error
               : failure(*code, "it failed long ago, and the details have been dropped");
  }

 private:
  static constexpr std::size_t max_texts = 1024;

  BoundedMap<Context, ErrorCode> codes_;
  BoundedMap<Context, Error> errors_;
};

}  // namespace antiphon
