#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <utility>

namespace antiphon::detail {

/// A `T`, as a field of options that may be written in braces inside a `co_await`.
///
/// In that position GCC 12.2 constructs the field as a temporary, copies its bytes into place, and
/// destroys both. So an `Option` records its address, and a bytewise copy releases nothing.
template <class T>
class Option : public T {
 public:
  Option() = default;
  template <class List = T>
  Option(std::initializer_list<typename List::View> buffers) : T(buffers) {}
  template <std::convertible_to<T> Value>
    requires(
        !std::same_as<std::remove_cvref_t<Value>, Option>)  // No move: it would empty the original.
  Option(Value&& value)
      : T(std::forward<Value>(value)) {}  // NOLINT(bugprone-forwarding-reference-overload)
  Option(const Option& other) noexcept(std::is_nothrow_copy_constructible_v<T>)
      : T(static_cast<const T&>(other)) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  Option& operator=(const Option& other) noexcept(std::is_nothrow_copy_assignable_v<T>) {
    T::operator=(other);
    return *this;
  }
  ~Option() {
    if (constructed_at_ != this) {
      std::construct_at(static_cast<T*>(this));
    }
  }

 private:
  const void* constructed_at_ = this;
};

}  // namespace antiphon::detail
