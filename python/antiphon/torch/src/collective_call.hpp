#pragma once

#include "operation.hpp"

namespace antiphon::torch_backend {

/// One of torch's collectives with its arguments converted, ready to be started now or later. It
/// owns everything that it refers to, except the tensors' memory.
struct CollectiveCall {
  CollectiveCall() = default;
  /// A single collective of the library: `method(group, options, arguments...)`.
  template <class Method, class... Arguments>
    requires std::invocable<Method&, const Group&, const CallOptions&, const Arguments&...>
  explicit CollectiveCall(Method method, Arguments... arguments)
      : function([method = std::move(method), ... arguments = std::move(arguments)](
                     const Group& group, const CallOptions& limit) {
          return method(group, limit, arguments...);
        }) {}

  /// Several collectives of the library, each started by `start_part(key, index)`. They run on a
  /// key of their own, and count as one collective in the group's order.
  static CollectiveCall in_parts(
      std::size_t count, const std::function<Future<void>(const Group&, std::size_t)>& start_part);

  /// Starts the call as `collective`. If that throws, or `failure` is set, it calls `Group::refuse`
  /// instead, so that the other ranks fail instead of waiting.
  [[nodiscard]] Future<void> start(const Operation& collective) const;

  std::function<Future<void>(const Group&, const CallOptions&)> function;
  std::optional<std::size_t> part_count;  ///< Set by `in_parts`.
  std::exception_ptr failure;             ///< From converting or copying the arguments.
  CallOptions options;
};

}  // namespace antiphon::torch_backend
