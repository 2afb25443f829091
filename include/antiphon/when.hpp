#pragma once

#include <antiphon/future.hpp>

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace antiphon {

/// The value of `when_any`: all of its futures, and the index of one that has completed.
template <class Futures>
struct WhenAny {
  std::size_t index = 0;
  Futures futures;
};

namespace detail {

/// Throws the first failure among `inputs`, which are all ready. A cancellation is thrown only if
/// there is no other failure. Before throwing, it requeues the messages of inputs that are
/// receives.
ANTIPHON_API void throw_first_failure(const Continuation::Inputs& inputs);

/// Cancels all of `inputs` as soon as one has failed.
ANTIPHON_API void cancel_at_first_failure(const Continuation::Inputs& inputs);

template <class T>
Continuation::Inputs inputs_of(const std::vector<Future<T>>& futures) {
  Continuation::Inputs inputs;
  inputs.reserve(futures.size());
  for (const auto& future : futures) {
    inputs.push_back(Access::state(future));
  }
  return inputs;
}

template <class Futures>
Future<WhenAny<Futures>> when_any_of(const Continuation::Inputs& inputs, Futures futures) {
  return after(inputs, Continuation::Trigger::any, {},
               [inputs, futures = std::move(futures)]() mutable {
                 if (inputs.empty()) {
                   throw_misuse("when_any", "`futures` is empty");
                 }
                 const auto winner = std::ranges::find_if(inputs, &State::ready);
                 return WhenAny<Futures>{static_cast<std::size_t>(winner - inputs.begin()),
                                         std::move(futures)};
               });
}

}  // namespace detail

/// Completes when all of `futures` have completed, so that no buffer is in use any more. The value
/// is a vector of their values in order, or `void`. If any fails, the result is the first failure
/// in order, where cancellations count last. The messages of the `futures` that are receives can
/// then be received again.
template <class T>
auto when_all(std::vector<Future<T>> futures) {
  const auto inputs = detail::inputs_of(futures);
  return detail::after(inputs, detail::Continuation::Trigger::all, {},
                       [futures = std::move(futures)]() mutable {
                         detail::throw_first_failure(detail::inputs_of(futures));
                         if constexpr (!std::is_void_v<T>) {
                           std::vector<T> values;
                           values.reserve(futures.size());
                           for (auto& future : futures) {
                             values.push_back(future.get());
                           }
                           return values;
                         }
                       });
}

/// The same for futures of several types. The value is a tuple, with `std::monostate` for each
/// `void`; or `void` if all are. C++ evaluates arguments in no fixed order, so start operations
/// whose order matters before the call.
template <class... Ts>
auto when_all(Future<Ts>... futures) {
  return detail::after({detail::Access::state(futures)...}, detail::Continuation::Trigger::all, {},
                       [... states = detail::Access::state(futures)] {
                         detail::throw_first_failure({states...});
                         if constexpr (!(std::is_void_v<Ts> && ...)) {
                           return std::tuple<detail::Stored<Ts>...>{states->take()...};
                         }
                       });
}

/// Like `when_all`, but the first failure cancels the other futures. It still waits for all of
/// them, so no buffer is in use when it fails.
template <class T>
auto when_all_or_cancel(std::vector<Future<T>> futures) {
  detail::cancel_at_first_failure(detail::inputs_of(futures));
  return when_all(std::move(futures));
}

template <class... Ts>
auto when_all_or_cancel(Future<Ts>... futures) {
  detail::cancel_at_first_failure({detail::Access::state(futures)...});
  return when_all(std::move(futures)...);
}

/// Completes when any of `futures` has succeeded or failed, and returns them all. The other futures
/// are not cancelled.
template <class T>
Future<WhenAny<std::vector<Future<T>>>> when_any(std::vector<Future<T>> futures) {
  const auto inputs = detail::inputs_of(futures);
  return detail::when_any_of(inputs, std::move(futures));
}

template <class... Ts>
Future<WhenAny<std::tuple<Future<Ts>...>>> when_any(Future<Ts>... futures) {
  const detail::Continuation::Inputs inputs{detail::Access::state(futures)...};
  return detail::when_any_of(inputs, std::tuple<Future<Ts>...>(std::move(futures)...));
}

}  // namespace antiphon
