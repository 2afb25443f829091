#pragma once

#include <antiphon/antiphon.hpp>

#include "python/src/gil.hpp"
#include "python/src/text.hpp"

#include <fmt/format.h>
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
void bind_rpc(nb::module_& module);
void bind_parameter_server(nb::module_& module);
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
  if (given.is_none()) {
    return std::nullopt;
  }
  double seconds = 0;
  if (!nb::try_cast(given, seconds) || std::isnan(seconds)) {
    reject("`timeout` is {}; expected a number of seconds", describe(given));
  }
  return Timeout(std::chrono::duration<double>(seconds));
}

/// Sets `field` if `given` has the option `name`. `antiphon._options` has checked `given`, and has
/// turned choices into numbers and text into bytes.
template <class T>
void read_option(const nb::dict& given, const char* name, T& field) {
  if (!given.contains(name)) {
    return;
  }
  if constexpr (std::same_as<T, std::optional<Timeout>>) {
    field = timeout_of(given[name]);
  } else if constexpr (std::same_as<T, Timeout>) {
    field = *timeout_of(given[name]);
  } else if constexpr (requires { field.emplace(); }) {
    read_option(given, name, field.emplace());
  } else if constexpr (std::same_as<T, std::string>) {
    const auto bytes = nb::cast<nb::bytes>(given[name]);
    field.assign(bytes.c_str(), bytes.size());
  } else if constexpr (std::is_enum_v<T>) {
    field = static_cast<T>(nb::cast<int>(given[name]));
  } else {
    field = nb::cast<T>(given[name]);
  }
}

/// The code that `to_string` calls `name`, or else `ErrorCode::exception`.
inline ErrorCode code_named(std::string_view name) {
  for (std::uint8_t number = 0; ErrorCode{number} <= ErrorCode::no_quorum; ++number) {
    if (to_string(ErrorCode{number}) == name) {
      return ErrorCode{number};
    }
  }
  return ErrorCode::exception;
}

}  // namespace antiphon::python
