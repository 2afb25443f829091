#pragma once

#include <antiphon/options.hpp>

#include "runtime/kernels/bytes.hpp"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// The largest frame body that every link carries.
inline constexpr std::size_t max_body_bytes = 128 * kibibyte;
/// A partial sum of f16 is twice as large as its input, and must still fit a frame.
inline constexpr std::size_t max_inline_bytes = max_body_bytes / 2;
/// The list of a group's members must fit a frame.
inline constexpr int max_ranks = 16'384;

/// Which TCP links are encrypted.
enum class TlsMode : std::uint8_t {
  automatic,  ///< Those that leave the host, if the job has a secret.
  off,
  required,  ///< All, and no data may take another way between hosts.
};

/// `RuntimeOptions` with every field decided.
struct Settings {
  /// Takes each field from `options`, else the environment, else its default. Throws `Error`.
  static Settings resolve(const RuntimeOptions& options);

  /// The fields that must be the same on every rank, as text for comparing and for errors.
  [[nodiscard]] std::string common() const;

  /// The most data that a message sends with its envelope. A message that some rank would refuse to
  /// allocate waits for its receive instead, so that its sender hears of the refusal.
  [[nodiscard]] std::size_t eager_limit() const noexcept {
    return std::min(inline_bytes, least_max_message_bytes);
  }

  TransportKind transport = TransportKind::automatic;
  Timeout timeout = std::chrono::minutes(10);
  Timeout shutdown_timeout = std::chrono::seconds(10);
  Timeout heartbeat_timeout = std::chrono::seconds(30);
  std::size_t inline_bytes = 4 * kibibyte;
  std::size_t backlog_bytes = 4 * mebibyte;
  std::size_t max_message_bytes = 16 * kibibyte * mebibyte;
  std::size_t least_max_message_bytes = max_message_bytes;  ///< Of all ranks.
  TlsMode tls = TlsMode::automatic;
  bool nccl = true;
  std::string nccl_library{};  // NOLINT(readability-redundant-member-init)
  LogLevel log_level = LogLevel::warning;
  std::string trace_directory{};  // NOLINT(readability-redundant-member-init)
  /// The most data in one chunk of a large operation. In antiphon-bench, half as much is slower
  /// and twice as much no faster. Only tests change it.
  std::size_t chunk_bytes = max_body_bytes / 2;
  /// That of the other links, on which each frame costs system calls. `join` raises it for TCP.
  std::size_t network_chunk_bytes = max_body_bytes;
  /// Some collectives of so many times `inline_bytes` are still faster in the fewest rounds
  /// (`antiphon-bench --ops all_reduce,all_gather`, at 2, 4 and 8 ranks). Only tests change it.
  std::size_t doubling_factor = 16;

  /// How many failed, aborted or dropped contexts a rank remembers. Only tests change it.
  std::size_t max_failed_contexts = 65'536;
  /// How many finished `shrink`s a rank can still tell a late member of. Only tests change it.
  std::size_t max_decided_shrinks = 1024;
  bool use_mailboxes = false;
};

/// The options that the ranks need before they can tell each other of a bad one.
struct Admission {
  /// Throws `Error`.
  static Admission resolve(const RuntimeOptions& options);

  /// Throws unless it may listen or meet at `address`, which is not on loopback.
  void require_secret_for(std::string_view address) const;
  [[nodiscard]] bool may_leave_loopback() const noexcept { return insecure || !secret.empty(); }
  /// Whether ranks must belong to one user, since there is no secret to keep others out.
  [[nodiscard]] bool same_user_only() const noexcept { return !insecure && secret.empty(); }

  Timeout timeout = no_timeout;
  std::string job_name;
  std::string network_interface;
  std::string secret;
  bool insecure = false;
};

[[noreturn]] void refuse_setting(std::string_view name, std::string_view value,
                                 std::string_view expected);

/// An environment variable without the white space around it, unless that leaves nothing.
std::optional<std::string> environment(const char* name);

/// A sentence for each variable that begins with ANTIPHON_, but that the library does not read.
[[nodiscard]] std::vector<std::string> describe_unknown_variables();

}  // namespace antiphon
