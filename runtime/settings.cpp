#include "runtime/settings.hpp"

#include <antiphon/error.hpp>

#include "runtime/text.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>

namespace antiphon {
namespace {

constexpr auto transport_names = std::to_array<std::string_view>({"auto", "shm", "mpi"});

// A partial sum of f16 is twice as large as its input, and must still fit a frame.
constexpr std::size_t max_inline_bytes = max_body_bytes / 2;
constexpr std::size_t max_backlog_bytes = std::size_t{1} << 40U;

[[noreturn]] void refuse_setting(std::string_view name, std::string_view value,
                                 std::string_view expected) {
  throw Error(ErrorCode::invalid_argument, "launch",
              fmt::format("{} is \"{}\"; expected {}", name, value, expected));
}

void resolve_transport(TransportKind& setting, std::optional<TransportKind> option) {
  constexpr const char* variable = "ANTIPHON_TRANSPORT";
  constexpr const char* expected = "auto, shm or mpi";
  if (option) {
    if (static_cast<std::size_t>(*option) >= transport_names.size()) {
      refuse_setting("`transport`", std::to_string(static_cast<int>(*option)), expected);
    }
    setting = *option;
  } else if (const auto text = environment(variable)) {
    const auto* found = std::ranges::find(transport_names, lowered(trimmed(*text)));
    if (found == transport_names.end()) {
      refuse_setting(variable, *text, expected);
    }
    setting = static_cast<TransportKind>(found - transport_names.begin());
  }
}

void resolve_timeout(Timeout& setting, std::optional<Timeout> option, const char* variable) {
  if (option) {
    setting = *option;
  } else if (const auto text = environment(variable)) {
    const double seconds = parse_number<double>(*text).value_or(0);
    if (!(seconds > 0)) {
      refuse_setting(variable, *text, "a positive number of seconds, or inf");
    }
    setting = std::chrono::duration<double>(seconds);
  }
}

void resolve_bytes(std::size_t& setting, std::optional<std::size_t> option, const char* field,
                   const char* variable, std::size_t most) {
  if (const auto text = option ? std::to_string(*option) : environment(variable)) {
    const auto bytes = parse_number<std::size_t>(*text);
    if (!bytes || *bytes > most) {
      refuse_setting(option ? field : variable, *text,
                     fmt::format("a number of bytes, at most {}", most));
    }
    setting = *bytes;
  }
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

Settings Settings::resolve(const RuntimeOptions& options) {
  Settings settings;
  resolve_transport(settings.transport, options.transport);
  resolve_timeout(settings.timeout, options.timeout, "ANTIPHON_TIMEOUT");
  resolve_timeout(settings.shutdown_timeout, options.shutdown_timeout, "ANTIPHON_SHUTDOWN_TIMEOUT");
  resolve_bytes(settings.inline_bytes, options.inline_bytes, "`inline_bytes`",
                "ANTIPHON_INLINE_BYTES", max_inline_bytes);
  resolve_bytes(settings.backlog_bytes, options.backlog_bytes, "`backlog_bytes`",
                "ANTIPHON_BACKLOG_BYTES", max_backlog_bytes);
  return settings;
}

std::string Settings::common() const {
  return fmt::format("transport={} inline_bytes={} backlog_bytes={}",
                     transport_names.at(static_cast<std::size_t>(transport)), inline_bytes,
                     backlog_bytes);
}

}  // namespace antiphon
