#pragma once

#include <antiphon/antiphon.hpp>

#include <boost/test/unit_test.hpp>

#include <chrono>
#include <initializer_list>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

// Boost.Test's assertions are not thread-safe. These macros report to Boost.Test under a lock, so
// that ranks and continuations can use them. They never throw, so that all ranks go on to make the
// same calls.

#define CHECK(...) \
  ::test::report(static_cast<bool>(__VA_ARGS__), {__FILE__, __LINE__}, #__VA_ARGS__)
#define CHECK_EQ(actual, ...) \
  ::test::check_equal((actual), (__VA_ARGS__), {__FILE__, __LINE__}, #actual)
/// A future, or a function, must fail with `code`, and with each further argument in its text.
#define CHECK_FAILS(subject, code, ...) CHECK_ERROR(::test::error_of(subject), code, __VA_ARGS__)
/// The same for a `std::optional<Error>`.
#define CHECK_ERROR(error, code, ...) \
  ::test::check_failure(error, ::antiphon::ErrorCode::code, {__VA_ARGS__}, {__FILE__, __LINE__})

namespace test {

using namespace std::chrono_literals;

struct Location {
  const char* file;
  int line;
};

void report(bool passed, Location place, std::string_view description);

template <class T>
void print(std::ostream& out, const T& value) {
  if constexpr (requires { out << value; }) {
    out << value;
  } else if constexpr (std::ranges::range<T>) {
    out << '[';
    for (int shown = 0; const auto& element : value) {
      if (++shown <= 16) {
        print(out << ' ', element);
      }
    }
    out << " ]";
  } else {
    out << '?';
  }
}

template <class Actual, class Expected>
void check_equal(const Actual& actual, const Expected& expected, Location place, const char* text) {
  std::ostringstream description;
  const bool equal = actual == expected;
  if (!equal) {
    print(description << text << " is ", actual);
    print(description << ", not ", expected);
  }
  report(equal, place, description.str());
}

template <class Subject>
std::optional<antiphon::Error> error_of(Subject&& subject) {
  try {
    if constexpr (std::invocable<Subject>) {
      static_cast<void>(std::forward<Subject>(subject)());
    } else {
      static_cast<void>(subject.get());
    }
  } catch (const antiphon::Error& error) {
    return error;
  }
  return std::nullopt;
}

/// Returns the ranks that the error names.
std::vector<int> check_failure(const std::optional<antiphon::Error>& error,
                               antiphon::ErrorCode code, std::initializer_list<std::string> words,
                               Location place);

/// Whether `error` has `rank` both in its text and in its `ranks()`.
bool names_rank(const antiphon::Error& error, int rank);

/// `count` numbers that differ from those of any other `seed`.
std::vector<int> numbers(std::size_t count, int seed);

}  // namespace test
