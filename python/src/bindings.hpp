#pragma once

#include <antiphon/antiphon.hpp>

#include "python/src/gil.hpp"
#include "python/src/text.hpp"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <limits>

// The module `antiphon._core`. Its functions take their arguments by position, and the package's
// Python classes give them names, types and defaults.

namespace antiphon::python {

struct QueuedGroup;
using GroupClass = nb::class_<QueuedGroup>;

void bind_operation(nb::module_& module);
void bind_dispatcher(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_joining(nb::module_& module, nb::class_<Runtime>& runtime);
void bind_reducer(nb::module_& module);
void bind_groups(GroupClass& type);
void bind_collectives(nb::module_& module, GroupClass& type);
void bind_messages(nb::module_& module, GroupClass& type);

// Conversions of arguments. Each throws an `Error` that names a bad argument.

/// Throws `invalid_argument` with a formatted reason.
template <class... Arguments>
[[noreturn]] void reject(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw Error(ErrorCode::invalid_argument, "",
              fmt::format(text, std::forward<Arguments>(arguments)...));
}

/// The text of an object or exception for an error message, even if its `__repr__` raises.
inline std::string describe(nb::handle object) {
  return nb::cast<std::string>(call_python("antiphon._errors", "describe", object));
}

inline bool is_list(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

template <std::integral T = int>
T integer_of(nb::handle given, std::string_view name) {
  T value{};
  // Requires `__index__`, since nanobind would truncate a NumPy float.
  if (PyIndex_Check(given.ptr()) == 0 || !nb::try_cast(given, value)) {
    reject("`{}` is {}; expected an int from {} to {}", name, describe(given),
           std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
  }
  return value;
}

template <std::integral T = int>
std::vector<T> integers_of(nb::handle given, std::string_view name) {
  if (!nb::isinstance<nb::iterable>(given)) {
    reject("`{}` is {}; expected several ints", name, describe(given));
  }
  std::vector<T> values;
  for (const nb::handle each : given) {
    values.push_back(integer_of<T>(each, name));
  }
  return values;
}

/// Converts a number of seconds, or None. A negative timeout has already expired.
inline std::optional<Timeout> timeout_of(nb::handle given) {
  std::optional<double> seconds;
  if (!nb::try_cast(given, seconds) || std::isnan(seconds.value_or(0))) {
    reject("`timeout` is {}; expected a number of seconds", describe(given));
  }
  return seconds ? std::optional<Timeout>(std::chrono::duration<double>(*seconds)) : std::nullopt;
}

}  // namespace antiphon::python
