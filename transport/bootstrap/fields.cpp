#include "transport/bootstrap/fields.hpp"

#include "runtime/system/text.hpp"

#include <span>

namespace antiphon {
namespace {

[[noreturn]] void throw_malformed() {
  throw Error(ErrorCode::system, "launch", "the rendezvous sent invalid data");
}

}  // namespace

std::string pack(const Fields& fields) {
  std::string packed;
  for (const std::string& field : fields) {
    packed.append(std::to_string(field.size())).append(":").append(field);
  }
  return packed;
}

Fields unpack(std::string_view packed, std::size_t count) {
  Fields fields;
  while (!packed.empty()) {
    const std::size_t colon = packed.find(':');
    const auto size = parse_number<std::size_t>(packed.substr(0, colon));
    if (colon == std::string_view::npos || !size || *size >= packed.size() - colon) {
      throw_malformed();
    }
    fields.emplace_back(packed.substr(colon + 1, *size));
    packed.remove_prefix(colon + 1 + *size);
  }
  if (fields.size() < count) {
    throw_malformed();
  }
  return fields;
}

int to_int(std::string_view field) {
  const auto number = parse_number<int>(field);
  if (!number) {
    throw_malformed();
  }
  return *number;
}

std::string pack(const Error& error) {
  Fields fields{std::to_string(static_cast<int>(error.code())), error.reason()};
  for (const int rank : error.ranks()) {
    fields.push_back(std::to_string(rank));
  }
  return pack(fields);
}

Error unpack_error(std::string_view packed) {
  const Fields fields = unpack(packed, 2);
  std::vector<int> ranks;
  for (const std::string& rank : std::span(fields).subspan(2)) {
    ranks.push_back(to_int(rank));
  }
  return {static_cast<ErrorCode>(to_int(fields[0])), "launch", fields[1], ranks};
}

}  // namespace antiphon
