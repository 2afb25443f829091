#include "errors.hpp"

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

namespace antiphon::torch_backend {
namespace {

constexpr std::size_t max_listed_ranks = 16;

std::string_view advice_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::timeout:
      return " If a rank is only slow, give init_process_group or new_group a longer `timeout`.";
    case ErrorCode::mismatch:
      return " The ranks must make matching calls, in the same order, with matching tensors.";
    case ErrorCode::peer_lost: return " The output of the lost rank may show why it failed.";
    case ErrorCode::peer_left:
      return " A rank must not exit, or call destroy_process_group, while others still need it.";
    case ErrorCode::excluded:
      return " If this process was only paused, give init_process_group a longer `timeout`.";
    case ErrorCode::shutdown: return " The process group has been destroyed or reconfigured.";
    default: return "";
  }
}

std::string describe(const GroupName& group) {
  std::string text = "process group \"" + group.description + '"';
  if (const auto& ranks = group.global_ranks; !ranks.empty() && ranks.size() <= max_listed_ranks) {
    text += " (global ranks " + c10::Join(", ", ranks) + ")";
  }
  return text;
}

/// A peer's reason may hold any bytes, but an error is one line that Python decodes as UTF-8.
std::string escaped(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < ' ' || byte >= 0x80) {
      result += {'\\', 'x', digits[byte / 16U], digits[byte % 16U]};
    } else {
      result += character;
    }
  }
  return result;
}

}  // namespace

std::string error_text(const GroupName& group, std::string_view operation, const Error& error) {
  operation.remove_prefix(operation.find(':') + 1);
  std::string cause = error.reason();
  // The library names the group too, as `Group::with_name` has told it.
  const std::string name = "in \"" + group.description + "\": ";
  if (const std::size_t at = cause.find(name); at != std::string::npos) {
    cause.erase(at, name.size());
  }
  const std::string subject = cause.starts_with(operation) ? "" : c10::str(operation, " failed: ");
  return c10::str("antiphon: in ", describe(group), ", ", subject, escaped(cause), '.',
                  advice_for(error.code()));
}

std::exception_ptr as_torch_error(const GroupName& group, std::string_view operation,
                                  const Error& error) {
  // This constructor adds no C++ stack trace, which would be that of a thread of the library.
  return std::make_exception_ptr(c10::DistBackendError(error_text(group, operation, error)));
}

}  // namespace antiphon::torch_backend
