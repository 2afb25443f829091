#pragma once

#include <antiphon/options.hpp>

#include "runtime/bytes.hpp"

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

namespace antiphon {

/// The largest frame body that every link carries.
inline constexpr std::size_t max_body_bytes = 128 * kibibyte;

/// `RuntimeOptions` with every field decided.
struct Settings {
  /// Takes each field from `options`, else the environment, else its default. Throws `Error`.
  static Settings resolve(const RuntimeOptions& options);

  /// The fields that must be the same on every rank, as text for comparing and for errors.
  [[nodiscard]] std::string common() const;

  TransportKind transport = TransportKind::automatic;
  Timeout timeout = std::chrono::minutes(10);
  Timeout shutdown_timeout = std::chrono::seconds(10);
  std::size_t inline_bytes = 4 * kibibyte;
  std::size_t backlog_bytes = 4 * mebibyte;
  /// The most data in one chunk of a large operation. In antiphon-bench, half as much is slower
  /// and twice as much no faster. Only tests change it.
  std::size_t chunk_bytes = max_body_bytes / 2;
};

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

}  // namespace antiphon
