#pragma once

#include <antiphon/error.hpp>

#include "runtime/kernels/bytes.hpp"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

// Writes values into the bytes of a frame, and reads them with no trust in their sender.

namespace antiphon {

/// A peer sent what the protocol does not allow. It is treated as lost.
class ProtocolViolation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void expect(bool condition, const char* violation) {
  if (!condition) {
    throw ProtocolViolation(violation);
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

inline void append(std::vector<std::byte>& body, Bytes bytes) {
  std::ranges::copy(bytes, std::back_inserter(body));
}

/// A reason as it travels: cut, so that it fits any frame.
inline Bytes text_bytes(std::string_view text) noexcept {
  return std::as_bytes(std::span(text).first(std::min(text.size(), 4 * kibibyte)));
}

inline std::string text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class T>
std::vector<T> take_array(Bytes& bytes, std::size_t count) {
  const Bytes taken = take_bytes(bytes, count * sizeof(T));  // Before anything is allocated.
  std::vector<T> values(count);
  copy_bytes(std::as_writable_bytes(std::span(values)).data(), taken);
  return values;
}

/// An error travels at the end of a body: its code, the ranks that it names, and its reason.
inline void append(std::vector<std::byte>& body, const Error& error) {
  constexpr std::size_t max_named = 4096;
  const auto ranks = std::span(error.ranks()).first(std::min(error.ranks().size(), max_named));
  append(body, object_bytes(error.code()));
  append(body, object_bytes(static_cast<std::uint16_t>(ranks.size())));
  append(body, std::as_bytes(ranks));
  append(body, text_bytes(error.reason()));
}

inline Error error_of(Bytes bytes) {
  const auto code = take<ErrorCode>(bytes);
  const auto count = take<std::uint16_t>(bytes);
  std::vector<int> ranks = take_array<int>(bytes, count);
  return {code, "", text_of(bytes), std::move(ranks)};
}

}  // namespace antiphon
