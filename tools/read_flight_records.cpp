#include "runtime/system/text.hpp"
#include "tools/flight_records.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>
#include <set>
#include <stdexcept>

namespace antiphon::tools {
namespace {

template <class T>
std::optional<T> optional_field(const nlohmann::json& object, const char* name) {
  return object.contains(name) ? std::optional(object[name].get<T>()) : std::nullopt;
}

/// Texts are escaped, since they hold users' names.
FlightRecord parse(const nlohmann::json& json) {
  if (json.at("version") != 1) {
    throw std::runtime_error("it is from a later release of Antiphon");
  }
  FlightRecord record{.id = json.at("id"),
                      .launch = json.at("launch"),
                      .rank = json.at("rank"),
                      .host = escaped(json.at("host").get<std::string>()),
                      .pid = json.at("pid"),
                      .time = json.at("time"),
                      .groups = {},
                      .operations = {}};
  for (const auto& [group, members] : json.at("groups").items()) {
    members.get_to(record.groups[std::stoull(group)]);
  }
  for (const nlohmann::json& operation : json.at("operations")) {
    record.operations.push_back({.call = escaped(operation.at("call").get<std::string>()),
                                 .state = escaped(operation.at("state").get<std::string>()),
                                 .error = escaped(operation.value("error", "")),
                                 .age = operation.at("age"),
                                 .group = operation.at("group"),
                                 .key = optional_field<std::uint64_t>(operation, "key"),
                                 .number = optional_field<std::uint64_t>(operation, "number"),
                                 .peer = optional_field<std::size_t>(operation, "peer")});
  }
  return record;
}

FlightRecords read_all(const std::filesystem::path& folder) {
  FlightRecords records;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::filesystem::path& path = entry.path();
    // A file is empty until its rank's first save.
    if (!path.filename().string().starts_with("flight-record-") || path.extension() != ".json" ||
        entry.file_size() == 0) {
      continue;
    }
    try {
      FlightRecord record = parse(nlohmann::json::parse(std::ifstream(path)));
      records[record.id] = std::move(record);
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("cannot read {}: {}", path.string(), error.what()));
    }
  }
  return records;
}

}  // namespace

// A job's processes were launched together, or have been in one group.
FlightRecords read_latest_job(const std::filesystem::path& folder) {
  FlightRecords others = read_all(folder);
  if (others.empty()) {
    throw std::runtime_error(fmt::format(
        "{} has no flight records; run the job with ANTIPHON_FLIGHT_RECORDS set to that folder",
        folder.string()));
  }
  const auto time_of = [](const auto& entry) { return entry.second.time; };
  std::set known{std::ranges::max_element(others, {}, time_of)->second.launch};
  FlightRecords job;
  for (std::size_t found = 1; found > 0;) {
    found = std::erase_if(others, [&](const auto& entry) {
      std::vector mentioned{entry.second.id, entry.second.launch};
      for (const auto& [group, members] : entry.second.groups) {
        mentioned.insert(mentioned.end(), members.begin(), members.end());
      }
      if (std::ranges::none_of(mentioned, [&](ProcessId id) { return known.contains(id); })) {
        return false;
      }
      known.insert(mentioned.begin(), mentioned.end());
      return job.insert(entry).second;
    });
  }
  return job;
}

}  // namespace antiphon::tools
