#pragma once

#include <antiphon/antiphon.hpp>

#include "python/src/gil.hpp"
#include "python/src/text.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

// The module `antiphon._core`. Its functions take their arguments by position, and the package's
// Python classes give them names, types and defaults.

namespace antiphon::python {

struct QueuedGroup;
using GroupClass = nb::class_<QueuedGroup, Group>;

using Seconds = std::optional<double>;

inline std::optional<Timeout> timeout_of(Seconds seconds) {
  return seconds ? std::optional<Timeout>(std::chrono::duration<double>(*seconds)) : std::nullopt;
}

inline nb::object python_error_for(const Error& error) {
  return call_python("antiphon._errors", "error_for", to_string(error.code()), error.operation(),
                     error.reason(), error.ranks());
}

/// An object or exception as an error message shows it, even if its `__repr__` raises.
inline std::string describe(nb::handle object) {
  return nb::cast<std::string>(call_python("antiphon._errors", "describe", object));
}

/// Defines a method, any of whose arguments may be None.
template <class Class, class Result, class Self, class... Arguments>
void define(Class& type, const char* name, Result (*function)(Self, Arguments...)) {
  type.def(name, function, (static_cast<void>(sizeof(Arguments)), nb::arg().none())...);
}

void bind_mailbox(nb::module_& module);
void bind_pending(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_reducer(nb::module_& module);
void bind_groups(GroupClass& type);
void bind_collectives(nb::module_& module, GroupClass& type);
void bind_messages(nb::module_& module, GroupClass& type);

}  // namespace antiphon::python
