#include "actors/operations/call_record.hpp"

#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ostream>

namespace antiphon {

namespace {

std::string call_text(const char* name, std::monostate /*none*/) {
  return fmt::format("{}()", name);
}

std::string call_text(const char* /*name*/, const CollectiveDetails& collective) {
  return to_string(collective.signature) +
         (collective.number != 0 ? fmt::format(" #{}", collective.number) : "");
}

std::string call_text(const char* name, const SendDetails& send) {
  return fmt::format("{}({} bytes to rank {}, tag {})", name, send.bytes, send.to, send.tag.value);
}

std::string call_text(const char* name, const ReceiveDetails& receive) {
  const auto tag = receive.tag.tag();
  return fmt::format(
      "{}(from {}{}, {})", name,
      receive.senders == 0 ? "any rank" : fmt::format("rank {}", receive.first_sender),
      receive.senders > 1 ? fmt::format(" or {} more", receive.senders - 1) : "",
      tag ? fmt::format("tag {}", tag->value) : "any tag");
}

std::string call_text(const char* name, const MethodDetails& call) {
  return fmt::format("{}(method {}, {} bytes)", name, call.method, call.request_bytes);
}

}  // namespace

std::string CallRecord::call() const {
  return std::visit([this](const auto& each) { return call_text(name, each); }, details) +
         (key ? fmt::format(" on key {}", *key) : "") +
         (label ? fmt::format(" in \"{}\"", *label) : "");
}

OperationRecord CallRecord::to_public(TimePoint now) const {
  const auto* collective = std::get_if<CollectiveDetails>(&details);
  return {.call = call(),
          .operation = name,
          .key = key,
          .number = collective != nullptr ? collective->number : 0,
          .started = started,
          .duration = ended.value_or(now) - started,
          .pending = !ended,
          .error = error
                       ? std::optional(Error(error->code(), name, error->reason(), error->ranks()))
                       : std::nullopt};
}

std::ostream& operator<<(std::ostream& out, const OperationRecord& record) {
  std::string line =
      fmt::format("{} {} {}{}", record.call,
                  record.pending ? "is pending after"
                  : record.error ? "failed after"
                                 : "took",
                  seconds_text(record.duration), record.error ? ": " + record.error->reason() : "");
  // Names and reasons are users' text.
  std::ranges::replace_if(line, [](unsigned char character) { return character < ' '; }, ' ');
  return out << line;
}

}  // namespace antiphon
