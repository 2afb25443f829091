#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

// Replaces nanobind's string conversions, which fail on a surrogate or on invalid UTF-8. A file
// name can have either. These conversions write such characters as backslash escapes.

namespace nanobind::detail {

/// `Text` is `std::string` or `std::string_view`.
template <class Text>
struct TextCaster {
  NB_TYPE_CASTER(Text, const_name("str"))

  template <class... Unused>
  bool from_python(handle source, Unused... /*unused*/) noexcept {
    if (!isinstance<str>(source)) {
      return false;
    }
    encoded = steal(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "backslashreplace"));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    const auto utf8 = borrow<bytes>(encoded);
    value = Text(utf8.c_str(), utf8.size());
    return true;
  }

  template <class... Unused>
  static handle from_cpp(std::string_view text, Unused... /*unused*/) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()),
                                "backslashreplace");
  }

  object encoded;  ///< What a `std::string_view` points into.
};

template <>
struct type_caster<std::string> : TextCaster<std::string> {};
template <>
struct type_caster<std::string_view> : TextCaster<std::string_view> {};

}  // namespace nanobind::detail
