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
/// A partial sum of f16 is twice as large as its input, and must still fit in a frame.
inline constexpr std::size_t max_inline_bytes = max_body_bytes / 2;
/// The list of a group's members must fit in a frame.
inline constexpr int max_ranks = 16'384;
/// The largest group that `regroup` can grow to. The members' contacts must fit in a frame twice.
inline constexpr int max_grown_ranks = 512;

/// Which TCP links are encrypted.
enum class TlsMode : std::uint8_t {
  automatic,  ///< Links that leave the host, if the job has a secret.
  off,
  required,  ///< All links. No data may travel between hosts in any other way.
};

/// `RuntimeOptions` with a value for every field.
struct Settings {
  /// Takes each field from `options`, else the environment, else its default. Throws `Error`.
  static Settings resolve(const RuntimeOptions& options);

  /// The fields that must be the same on every rank, as text for comparing and for errors.
  [[nodiscard]] std::string describe_shared() const;

  /// The largest message that is sent eagerly. A message that some rank would refuse to allocate is
  /// never eager, so that its sender learns of the refusal.
  [[nodiscard]] std::size_t eager_limit() const noexcept {
    return std::min(inline_bytes, least_max_message_bytes);
  }

  /// How long to retry a connection. That gives up just before the heartbeats do, because its error
  /// is more specific.
  [[nodiscard]] std::chrono::nanoseconds connect_retry_time() const noexcept {
    return std::min<std::chrono::nanoseconds>(heartbeat_timeout.length() / 10 * 9,
                                              std::chrono::hours(1));
  }

  TransportKind transport = TransportKind::automatic;
  Timeout timeout = std::chrono::minutes(10);
  Timeout shutdown_timeout = std::chrono::seconds(10);
  Timeout heartbeat_timeout = std::chrono::seconds(30);
  std::size_t inline_bytes = 4 * kibibyte;
  std::size_t backlog_bytes = 4 * mebibyte;
  std::size_t max_message_bytes = 16 * kibibyte * mebibyte;
  std::size_t least_max_message_bytes = max_message_bytes;  ///< The minimum over all ranks.
  TlsMode tls = TlsMode::automatic;
  bool nccl = true;
  std::string nccl_library{};  // NOLINT(readability-redundant-member-init)
  LogLevel log_level = LogLevel::warning;
  std::string trace_directory{};          // NOLINT(readability-redundant-member-init)
  std::string flight_record_directory{};  // NOLINT(readability-redundant-member-init)
  /// A test switch: every actor message goes through CAF's mailbox. Ranks may differ in it.
  bool use_mailboxes = false;
  /// The chunk size of large operations over shared memory. In antiphon-bench, half this size is
  /// slower and twice this size is no faster. Only tests change it.
  std::size_t chunk_bytes = max_body_bytes / 2;
  /// The chunk size on network links, where each frame costs system calls. `join` raises it for
  /// TCP. A newcomer adopts the job's.
  std::size_t network_chunk_bytes = max_body_bytes;
  /// Up to this multiple of `inline_bytes`, some collectives are faster with the algorithm that has
  /// the fewest rounds (`antiphon-bench --ops all_reduce,all_gather`, at 2, 4 and 8 ranks). Only
  /// tests change it.
  std::size_t doubling_factor = 16;
  /// After so many large messages in a row have found their receives posted, a sender no longer
  /// waits for clear-to-send. Only tests change it.
  std::uint64_t speculation_threshold = 3;

  /// How many failed or aborted contexts a rank remembers. Only tests change it.
  std::size_t max_failed_contexts = 65'536;
};

/// The settings that a rank needs to reach the rendezvous. An error in these settings cannot be
/// reported to the other ranks.
struct BootstrapSettings {
  /// Throws `Error`.
  static BootstrapSettings resolve(const RuntimeOptions& options);

  /// Throws `Error` unless the job may listen on or connect to `address`, a non-loopback address.
  void require_secret_for(std::string_view address) const;
  [[nodiscard]] bool may_leave_loopback() const noexcept { return insecure || !secret.empty(); }
  /// Whether all ranks on a host must belong to one user, because no secret keeps other users out.
  [[nodiscard]] bool same_user_only() const noexcept { return !insecure && secret.empty(); }

  Timeout timeout = no_timeout;
  std::string job_name;
  std::string network_interface;
  std::string secret;
  bool insecure = false;
};

/// Throws `invalid_argument`, with the text: NAME is "VALUE"; expected EXPECTED.
[[noreturn]] void throw_invalid_setting(std::string_view name, std::string_view value,
                                        std::string_view expected);

/// An environment variable with white space trimmed, or nothing if the variable is unset or blank.
std::optional<std::string> environment(const char* name);

/// One warning for each variable that begins with ANTIPHON_ but is unknown to the library.
[[nodiscard]] std::vector<std::string> describe_unknown_variables();

}  // namespace antiphon
