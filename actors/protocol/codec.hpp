#pragma once

#include <antiphon/error.hpp>

#include "runtime/kernels/bytes.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <iterator>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Writes values into the body of a frame, and reads them without trusting their sender.

namespace antiphon {

/// A peer has sent something that the protocol does not allow.
class ProtocolViolation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void expect(bool condition, const char* violation) {
  if (!condition) [[unlikely]] {
    throw ProtocolViolation(violation);
  }
}

/// An error that does not name an operation yet.
[[gnu::cold, gnu::noinline]] inline Error failure(ErrorCode code, std::string reason,
                                                  std::vector<int> ranks = {}) {
  return {code, "", std::move(reason), std::move(ranks)};
}

/// The exception that is being handled, as the failure of a transfer or a collective.
[[gnu::cold, gnu::noinline]] inline Error current_error() {
  try {
    throw;
  } catch (const ProtocolViolation& violation) {
    return failure(ErrorCode::system, violation.what());
  } catch (...) {
    return Error::from(std::current_exception());
  }
}

/// Takes `count` bytes off the front of `bytes`.
inline Bytes take_bytes(Bytes& bytes, std::size_t count) {
  expect(count <= bytes.size(), "a frame is too short");
  const Bytes taken = bytes.first(count);
  bytes = bytes.subspan(count);
  return taken;
}

/// Takes a `T` off the front of `bytes`.
template <class T>
T take(Bytes& bytes) {
  T value{};
  std::memcpy(&value, take_bytes(bytes, sizeof value).data(), sizeof value);
  return value;
}

template <class T>
std::vector<T> take_array(Bytes& bytes, std::size_t count) {
  const Bytes taken = take_bytes(bytes, count * sizeof(T));  // Before anything is allocated.
  std::vector<T> values(count);
  copy_bytes(std::as_writable_bytes(std::span(values)).data(), taken);
  return values;
}

inline void append(std::vector<std::byte>& body, Bytes bytes) {
  std::ranges::copy(bytes, std::back_inserter(body));
}

/// The bytes of `text`, cut so that they fit any frame.
inline Bytes text_bytes(std::string_view text) noexcept {
  return std::as_bytes(std::span(text).first(std::min(text.size(), 4 * kibibyte)));
}

inline std::string text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Appends the code, the ranks and the reason of `error`. Nothing may follow it in the body.
inline void append(std::vector<std::byte>& body, const Error& error) {
  constexpr std::size_t max_named_ranks = 4096;
  const auto ranks =
      std::span(error.ranks()).first(std::min(error.ranks().size(), max_named_ranks));
  append(body, object_bytes(error.code()));
  append(body, object_bytes(static_cast<std::uint16_t>(ranks.size())));
  append(body, std::as_bytes(ranks));
  append(body, text_bytes(error.reason()));
}

inline Error error_of(Bytes bytes) {
  const auto code = take<ErrorCode>(bytes);
  const auto count = take<std::uint16_t>(bytes);
  std::vector<int> ranks = take_array<int>(bytes, count);
  return failure(code, text_of(bytes), std::move(ranks));
}

}  // namespace antiphon
