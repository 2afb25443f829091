#include "runtime/system/settings.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <limits>
#include <span>

namespace antiphon {
namespace {

constexpr auto transport_names = std::to_array<std::string_view>({"auto", "shm", "mpi", "tcp"});

constexpr auto log_level_names = std::to_array<std::string_view>({"info", "warning", "off"});
constexpr auto tls_mode_names = std::to_array<std::string_view>({"auto", "0", "1"});

/// Without the prefix ANTIPHON_. Only the project's scripts read PYTHON.
constexpr auto known_variables = std::to_array<std::string_view>({"BACKLOG_BYTES",
                                                                  "FLIGHT_RECORDS",
                                                                  "HEARTBEAT_TIMEOUT",
                                                                  "HOST_ID",
                                                                  "INLINE_BYTES",
                                                                  "INSECURE",
                                                                  "INTERFACE",
                                                                  "JOB_NAME",
                                                                  "LAUNCH_TIMEOUT",
                                                                  "LOG",
                                                                  "MASTER_PORT",
                                                                  "MAX_MESSAGE_BYTES",
                                                                  "NCCL",
                                                                  "NCCL_LIBRARY",
                                                                  "SECRET",
                                                                  "SERVICE_SECRET",
                                                                  "SHUTDOWN_TIMEOUT",
                                                                  "TIMEOUT",
                                                                  "TLS",
                                                                  "TRACE",
                                                                  "TRANSPORT",
                                                                  "PYTHON"});

/// Heartbeats are a tenth of the timeout apart, and the loop's tick is one millisecond.
constexpr std::chrono::milliseconds min_heartbeat_timeout{10};
constexpr std::size_t max_backlog_bytes = std::size_t{1} << 40U;

/// `names` has one name for each value of the enum, in order.
template <class Enum>
void resolve_choice(Enum& setting, std::optional<Enum> option, const char* field,
                    const char* variable, std::span<const std::string_view> names,
                    const char* expected) {
  if (option) {
    if (static_cast<std::size_t>(*option) >= names.size()) {
      throw_invalid_setting(field, std::to_string(static_cast<int>(*option)), expected);
    }
    setting = *option;
  } else if (const auto text = environment(variable)) {
    const auto found = std::ranges::find(names, lowercase(*text));
    if (found == names.end()) {
      throw_invalid_setting(variable, *text, expected);
    }
    setting = static_cast<Enum>(found - names.begin());
  }
}

enum class Zero : bool { refused, allowed };

void resolve_timeout(Timeout& setting, std::optional<Timeout> option, const char* field,
                     const char* variable, Zero zero = Zero::refused) {
  const auto is_valid = [&](double seconds) {
    return seconds > 0 || (seconds == 0 && zero == Zero::allowed);
  };
  const char* const expected = zero == Zero::allowed ? "0, a positive number of seconds, or inf"
                                                     : "a positive number of seconds, or inf";
  if (option) {
    if (!is_valid(std::chrono::duration<double>(option->length()).count())) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  fmt::format("{} is {}negative or NaN; expected {}", field,
                              zero == Zero::allowed ? "" : "zero, ", expected));
    }
    setting = *option;
  } else if (const auto text = environment(variable)) {
    const auto seconds = parse_number<double>(*text);
    if (!seconds || !is_valid(*seconds)) {
      throw_invalid_setting(variable, *text, expected);
    }
    setting = std::chrono::duration<double>(*seconds);
  }
}

void resolve_bytes(std::size_t& setting, std::optional<std::size_t> option, const char* field,
                   const char* variable, std::size_t most) {
  if (const auto text = option ? std::to_string(*option) : environment(variable)) {
    const auto bytes = parse_number<std::size_t>(*text);
    if (!bytes || *bytes > most) {
      throw_invalid_setting(option ? field : variable, *text,
                            fmt::format("a number of bytes, at most {}", most));
    }
    setting = *bytes;
  }
}

std::string resolve_text(const std::optional<std::string>& option, const char* field,
                         const char* variable) {
  if (option && option->find('\0') != std::string::npos) {
    throw_invalid_setting(field, *option, "text without a NUL character");
  }
  return option ? *option : environment(variable).value_or("");
}

/// Expands a leading `~`. A shell does not expand it in quotes, in `mpirun -x`, or in a program's
/// options.
std::string resolve_path(const std::optional<std::string>& option, const char* field,
                         const char* variable) {
  std::string path = resolve_text(option, field, variable);
  if (path.starts_with('~')) {
    const auto home = environment("HOME");
    if (!home || (path != "~" && !path.starts_with("~/"))) {
      throw_invalid_setting(option ? field : variable, path,
                            home ? "a path that begins with ~/, or one without ~"
                                 : "a path without ~, since HOME is not set");
    }
    path.replace(0, 1, *home);
  }
  return path;
}

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lowercase(trimmed(text));
  if (word == "1" || word == "true" || word == "yes" || word == "on") {
    return true;
  }
  if (word == "0" || word == "false" || word == "no" || word == "off") {
    return false;
  }
  return std::nullopt;
}

std::optional<bool> resolve_flag(std::optional<bool> option, const char* variable) {
  const auto text = environment(variable);
  if (option || !text) {
    return option;
  }
  const auto flag = parse_flag(*text);
  if (!flag) {
    throw_invalid_setting(variable, *text, "1, true, yes or on; or 0, false, no or off");
  }
  return flag;
}

TlsMode resolve_tls(std::optional<bool> option) {
  const std::string text = environment("ANTIPHON_TLS").value_or("auto");
  const std::optional<bool> flag = option ? option : parse_flag(text);
  if (!flag && lowercase(text) != "auto") {
    throw_invalid_setting("ANTIPHON_TLS", text,
                          "auto; or 1, true, yes or on; or 0, false, no or off");
  }
  return !flag ? TlsMode::automatic : *flag ? TlsMode::required : TlsMode::off;
}

/// Returns an empty path for no folder. A user who writes "0" or "on" has mistaken the setting for
/// a switch, and does not want a folder of that name.
std::string resolve_directory(const std::optional<std::string>& option, const char* option_name,
                              const char* variable) {
  const std::string path = resolve_path(option, option_name, variable);
  const auto flag = parse_flag(path);
  if (flag == true) {
    throw_invalid_setting(option ? option_name : variable, path,
                          "the folder to write to, such as ./diagnostics");
  }
  return flag.has_value() || trimmed(path).empty() ? "" : path;
}

}  // namespace

void throw_invalid_setting(std::string_view name, std::string_view value,
                           std::string_view expected) {
  throw Error(ErrorCode::invalid_argument, "launch",
              fmt::format("{} is \"{}\"; expected {}", name, escaped(value), expected));
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any
  const std::string_view text = trimmed(value != nullptr ? value : "");
  return text.empty() ? std::nullopt : std::optional<std::string>(text);
}

std::vector<std::string> describe_unknown_variables() {
  constexpr std::string_view prefix = "ANTIPHON_";
  std::vector<std::string> sentences;
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view name = assignment.substr(0, assignment.find('='));
    if (!lowercase(name).starts_with(lowercase(prefix))) {
      continue;
    }
    const std::string_view rest = name.substr(prefix.size());
    const bool is_known = rest.starts_with("TEST_") ||
                          std::ranges::find(known_variables, rest) != known_variables.end();
    if (!name.starts_with(prefix) || !is_known) {
      sentences.push_back(
          fmt::format("the environment variable {} is unknown, and has no effect", escaped(name)));
    }
  }
  return sentences;
}

Settings Settings::resolve(const RuntimeOptions& options) {
  Settings settings;
  resolve_choice(settings.transport, options.transport, "`transport`", "ANTIPHON_TRANSPORT",
                 transport_names, "auto, shm, tcp or mpi");
  resolve_timeout(settings.timeout, options.timeout, "`timeout`", "ANTIPHON_TIMEOUT");
  resolve_timeout(settings.shutdown_timeout, options.shutdown_timeout, "`shutdown_timeout`",
                  "ANTIPHON_SHUTDOWN_TIMEOUT", Zero::allowed);
  resolve_bytes(settings.inline_bytes, options.inline_bytes, "`inline_bytes`",
                "ANTIPHON_INLINE_BYTES", max_inline_bytes);
  resolve_bytes(settings.backlog_bytes, options.backlog_bytes, "`backlog_bytes`",
                "ANTIPHON_BACKLOG_BYTES", max_backlog_bytes);
  resolve_bytes(settings.max_message_bytes, options.max_message_bytes, "`max_message_bytes`",
                "ANTIPHON_MAX_MESSAGE_BYTES", std::numeric_limits<std::size_t>::max());

  resolve_timeout(settings.heartbeat_timeout, options.heartbeat_timeout, "`heartbeat_timeout`",
                  "ANTIPHON_HEARTBEAT_TIMEOUT");
  if (settings.heartbeat_timeout.length() < min_heartbeat_timeout) {
    throw_invalid_setting("ANTIPHON_HEARTBEAT_TIMEOUT or `heartbeat_timeout`",
                          seconds_text(settings.heartbeat_timeout.length()),
                          "at least " + seconds_text(min_heartbeat_timeout));
  }
  settings.tls = resolve_tls(options.tls);
  if (settings.tls == TlsMode::required && settings.transport == TransportKind::mpi) {
    throw_invalid_setting("ANTIPHON_TRANSPORT or `transport`", "mpi",
                          "auto, shm or tcp, since ANTIPHON_TLS or `tls` is set");
  }

  settings.nccl =
      resolve_flag(options.nccl, "ANTIPHON_NCCL").value_or(settings.tls != TlsMode::required);
  settings.nccl_library =
      resolve_path(options.nccl_library, "`nccl_library`", "ANTIPHON_NCCL_LIBRARY");
  settings.log_level = options.log ? LogLevel::info : LogLevel::warning;
  if (!options.log_level && parse_flag(environment("ANTIPHON_LOG").value_or("")) == false) {
    settings.log_level = LogLevel::off;
  } else {
    resolve_choice(settings.log_level, options.log_level, "`log_level`", "ANTIPHON_LOG",
                   log_level_names, "info, warning or off");
  }
  settings.trace_directory =
      resolve_directory(options.trace_directory, "`trace_directory`", "ANTIPHON_TRACE");
  settings.flight_record_directory = resolve_directory(
      options.flight_record_directory, "`flight_record_directory`", "ANTIPHON_FLIGHT_RECORDS");
  settings.use_mailboxes = resolve_flag(std::nullopt, "ANTIPHON_TEST_MAILBOXES").value_or(false);
  return settings;
}

BootstrapSettings BootstrapSettings::resolve(const RuntimeOptions& options) {
  BootstrapSettings settings{
      .timeout = Settings().timeout,
      .job_name = resolve_text(options.job_name, "`job_name`", "ANTIPHON_JOB_NAME"),
      .network_interface = std::string(trimmed(
          resolve_text(options.network_interface, "`network_interface`", "ANTIPHON_INTERFACE"))),
      // A secret may hold any bytes. It is trimmed because a secret read from a file ends in a
      // newline, which the same secret in a variable lacks.
      .secret = options.secret ? std::string(trimmed(*options.secret))
                               : environment("ANTIPHON_SECRET").value_or(""),
      .insecure = resolve_flag(options.insecure, "ANTIPHON_INSECURE").value_or(false)};
  try {
    resolve_timeout(settings.timeout, options.timeout, "`timeout`", "ANTIPHON_TIMEOUT");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `Settings::resolve` reports it to all
  }
  settings.timeout =
      std::max<std::chrono::nanoseconds>(settings.timeout.length(), std::chrono::seconds(10));
  resolve_timeout(settings.timeout, options.launch_timeout, "`launch_timeout`",
                  "ANTIPHON_LAUNCH_TIMEOUT");
  return settings;
}

void BootstrapSettings::require_secret_for(std::string_view address) const {
  if (!may_leave_loopback()) {
    throw Error(ErrorCode::invalid_argument, "launch",
                fmt::format("{} can be reached from other hosts, and the job has no secret: give "
                            "every rank the same ANTIPHON_SECRET or `secret`, or, to let anybody "
                            "who can reach it join, set ANTIPHON_INSECURE=1 or `insecure`",
                            address));
  }
}

std::string Settings::describe_shared() const {
  return fmt::format(
      "transport={} inline_bytes={} backlog_bytes={} heartbeat_timeout={} tls={}",
      transport_names.at(static_cast<std::size_t>(transport)), inline_bytes, backlog_bytes,
      heartbeat_timeout == no_timeout
          ? "inf"
          : fmt::to_string(std::chrono::duration<double>(heartbeat_timeout.length()).count()),
      tls_mode_names.at(static_cast<std::size_t>(tls)));
}

}  // namespace antiphon
