#pragma once

#include <concepts>
#include <memory>
#include <utility>

namespace antiphon::detail {

/// A `T`, as a field of options that may be written in braces inside a `co_await`.
///
/// There GCC 12.2 makes the field apart, copies its bytes into place, and destroys both. So this
/// knows where it was made, and a copy of its bytes lets go of nothing.
template <class T>
class Option : public T {
 public:
  Option() = default;
  template <std::convertible_to<T> Value>
  Option(Value&& value)
      : T(std::forward<Value>(value)) {}  // NOLINT(bugprone-forwarding-reference-overload)
  Option(const Option& other) noexcept : T(static_cast<const T&>(other)) {}
  Option& operator=(const Option& other) noexcept {  // NOLINT(bugprone-unhandled-self-assignment)
    T::operator=(other);
    return *this;
  }
  ~Option() {
    if (birthplace_ != this) {
      std::construct_at(static_cast<T*>(this));
    }
  }

 private:
  const void* birthplace_ = this;
};

}  // namespace antiphon::detail
