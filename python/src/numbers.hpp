#pragma once

#include "python/src/bindings.hpp"
#include "python/src/loans.hpp"

#include <cmath>
#include <limits>

// Conversions of numeric arguments. Each throws an `Error` that names the argument.

namespace antiphon::python {

template <std::integral T>
T integer_of(nb::handle given, std::string_view name) {
  T value{};
  // Only what has `__index__`: a NumPy float would be truncated.
  if (PyIndex_Check(given.ptr()) == 0 || !nb::try_cast(given, value)) {
    refuse("`{}` is {}; expected an int from {} to {}", name, describe(given),
           std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
  }
  return value;
}

template <std::integral T>
std::vector<T> integers_of(nb::handle given, std::string_view name) {
  if (!nb::isinstance<nb::iterable>(given)) {
    refuse("`{}` is {}; expected several ints", name, describe(given));
  }
  std::vector<T> values;
  for (const nb::handle each : given) {
    values.push_back(integer_of<T>(each, name));
  }
  return values;
}

/// An argument `timeout`. None gives nothing, and a negative number has passed already.
inline std::optional<Timeout> timeout_of(nb::handle given) {
  Seconds seconds;
  if (!nb::try_cast(given, seconds) || std::isnan(seconds.value_or(0))) {
    refuse("`timeout` is {}; expected a number of seconds", describe(given));
  }
  return timeout_of(seconds);
}

}  // namespace antiphon::python
