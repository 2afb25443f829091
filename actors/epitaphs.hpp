#pragma once

#include <antiphon/error.hpp>

#include "actors/protocol/context.hpp"

#include <deque>
#include <optional>
#include <unordered_map>

namespace antiphon {

/// Why contexts have failed, for the calls that come late.
///
/// None is ever forgotten: ranks may be out of step there, and calls that do not belong together
/// would match. But only the latest keep more than their code.
class Epitaphs {
 public:
  [[nodiscard]] bool empty() const noexcept { return codes_.empty(); }

  [[nodiscard]] bool contains(Context context) const { return codes_.contains(context); }

  /// Keeps the first, if `context` has one already.
  void add(Context context, const Error& error) {
    if (!codes_.try_emplace(context, error.code()).second) {
      return;
    }
    errors_.try_emplace(context, error);
    latest_.push_back(context);
    if (latest_.size() > max_errors) {
      errors_.erase(latest_.front());
      latest_.pop_front();
    }
  }

  [[nodiscard]] std::optional<Error> find(Context context) const {
    const auto code = codes_.find(context);
    if (code == codes_.end()) {
      return std::nullopt;
    }
    const auto error = errors_.find(context);
    return error != errors_.end()
               ? error->second
               : Error(code->second, "", "it failed long ago, and the details have been dropped");
  }

 private:
  static constexpr std::size_t max_errors = 1024;

  std::unordered_map<Context, ErrorCode> codes_;
  std::unordered_map<Context, Error> errors_;
  std::deque<Context> latest_;
};

}  // namespace antiphon
