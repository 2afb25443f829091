#pragma once

#include "python/src/results.hpp"

#include <functional>

// The only way from the library's threads to Python. They never take the GIL, so none of them can
// be stopped while it holds a lock when the interpreter exits. They post tasks to the dispatcher,
// which is a daemon thread of Python's.

namespace antiphon::python {

/// Runs on the dispatcher with the GIL, and must not block. It returns a Python function and its
/// arguments for the dispatcher to call, or an empty tuple.
using DispatcherTask = std::function<nb::tuple()>;

/// May be called on any thread. Without a task, it only wakes the dispatcher.
void post(DispatcherTask task = nullptr);
/// Posts `task` once `state` is ready.
void post_after(detail::State& state, DispatcherTask task = nullptr);

/// A task that has the dispatcher call `callback()`. Any thread may copy or destroy the task.
inline DispatcherTask task_calling(nb::object callback) {
  return [owned = callback.release()] { return nb::make_tuple(nb::steal(owned)); };
}

/// Moves `value`, which holds Python objects, behind a pointer that any thread may release. The
/// dispatcher destroys the value.
template <class T>
std::shared_ptr<T> share_with_library(T value) {
  return {new T(std::move(value)), [](T* released) {
            post([released] {
              delete released;
              return nb::tuple();
            });
          }};
}

/// A function for any thread, which has the dispatcher call `callback(to_python(value))`.
template <class T>
auto posting(nb::object callback) {
  return [shared = share_with_library(std::move(callback))](const T& value) {
    post([shared, value] { return nb::make_tuple(*shared, to_python(value)); });
  };
}

}  // namespace antiphon::python
