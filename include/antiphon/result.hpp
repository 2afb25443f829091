#pragma once

#include <antiphon/error.hpp>

#include <exception>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

namespace antiphon {

namespace detail {
/// `T`, or an empty type in place of `void`.
template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, std::monostate, T>;
}  // namespace detail

/// The value or the failure of a future.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(std::in_place_t /*tag*/, detail::Stored<T> value)
      : outcome_(std::in_place_index<0>, std::move(value)) {}
  explicit Result(const std::exception_ptr& exception)
      : outcome_(std::in_place_index<1>, Failure{exception, Error::from(exception)}) {}

  [[nodiscard]] bool ok() const noexcept { return outcome_.index() == 0; }
  explicit operator bool() const noexcept { return ok(); }

  /// Returns the value, or throws the failure.
  std::add_lvalue_reference_t<T> value() & {
    return static_cast<std::add_lvalue_reference_t<T>>(checked(*this));
  }
  std::add_lvalue_reference_t<const T> value() const& {
    return static_cast<std::add_lvalue_reference_t<const T>>(checked(*this));
  }
  T value() && { return static_cast<T>(std::move(checked(*this))); }

  /// Returns the failure. After a success, throws `ErrorCode::invalid_argument`.
  [[nodiscard]] const Error& error() const {
    if (ok()) {
      throw Error(ErrorCode::invalid_argument, "Result::error",
                  "there is no error, because the operation succeeded");
    }
    return std::get<1>(outcome_).error;
  }

  /// The failure as it was thrown, or null.
  [[nodiscard]] std::exception_ptr exception() const {
    return ok() ? nullptr : std::get<1>(outcome_).exception;
  }

 private:
  struct Failure {
    std::exception_ptr exception;
    Error error;
  };

  static auto& checked(auto& self) {
    if (!self.ok()) {
      std::rethrow_exception(self.exception());
    }
    return std::get<0>(self.outcome_);
  }

  std::variant<detail::Stored<T>, Failure> outcome_;
};

}  // namespace antiphon
