#pragma once

#include "python/src/bindings.hpp"
#include "python/src/loans.hpp"

namespace antiphon::python {

/// Takes the value of a ready state as a Python object, or throws its failure.
using Take = nb::object (*)(detail::State&);

/// The `Take` for a future of `T`, whose value `Convert` turns into a Python object.
template <class T, class Convert = std::identity>
nb::object take_value(detail::State& state) {
  [[maybe_unused]] auto value = static_cast<detail::ValueState<T>&>(state).take();
  if constexpr (std::is_void_v<T>) {
    return nb::none();
  } else {
    return nb::cast(Convert()(std::move(value)));
  }
}

/// The runtime of `group`, as its futures know it.
std::shared_ptr<detail::Host> host_of(const Group& group);

/// One call from Python: its operation in the library, and its arrays. All of it needs the GIL.
struct Request {
  /// Whether it has completed. If so, the first call does what is left: it returns a cancelled
  /// receive's message, or copies the outputs back. It never runs Python code.
  bool finish() noexcept;
  /// For one that is deferred: completes it with `error`, without starting it.
  void fail(const Error& error);

  const char* name = "";
  /// The operation's state. Null while the request is deferred.
  std::shared_ptr<detail::State> state;
  /// Only for a request that is or was deferred: it becomes ready in `finish`.
  std::shared_ptr<detail::ValueState<void>> completion;
  Take take = nullptr;
  Loans loans;
  bool is_finished = false;
  bool is_watched = false;
  bool gives_message_back = false;  ///< Set by a cancellation, and cleared if it comes too late.
};

/// Has `request`, which has started, finished by `finish_watched_requests`. Its completion wakes
/// the dispatcher, which calls that.
void watch(const std::shared_ptr<Request>& request);
/// Whether any watched request is unfinished.
bool has_watched_requests() noexcept;
/// Finishes those that have completed. A program that has seen one future complete may rely on the
/// outputs of all earlier ones, so this comes before Python learns of any completion.
void finish_watched_requests() noexcept;

}  // namespace antiphon::python
