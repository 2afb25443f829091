#include "runtime/system/text.hpp"
#include "tools/flight_records.hpp"

#include <fmt/format.h>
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
    throw std::runtime_error(
        fmt::format("its format version is {}, and this antiphon-info reads version 1",
                    json["version"].dump()));
  }
  FlightRecord record{.id = json.at("id"),
                      .launch_id = json.at("launch_id"),
                      .rank = json.at("rank"),
                      .host = escaped(json.at("host").get<std::string>()),
                      .pid = json.at("pid"),
                      .launched = json.at("launched"),
                      .saved = json.at("saved"),
                      .members = {},
                      .operations = {}};
  for (const auto& [context, members] : json.at("members").items()) {
    members.get_to(record.members[std::stoull(context)]);
  }
  for (const nlohmann::json& operation : json.at("operations")) {
    record.operations.push_back({.call = escaped(operation.at("call").get<std::string>()),
                                 .state = escaped(operation.at("state").get<std::string>()),
                                 .error = escaped(operation.value("error", "")),
                                 .age = operation.at("age"),
                                 .context = operation.at("context"),

                                 .number = optional_field<std::uint64_t>(operation, "number"),
                                 .peer = optional_field<std::size_t>(operation, "peer")});
  }
  return record;
}

std::vector<FlightRecord> read_all(const std::filesystem::path& folder) {
  std::vector<FlightRecord> records;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::filesystem::path& path = entry.path();
    // A file is empty until its rank's first save.
    if (!path.filename().string().starts_with("flight-record-") || path.extension() != ".json" ||
        entry.file_size() == 0) {
      continue;
    }
    try {
      records.push_back(parse(nlohmann::json::parse(std::ifstream(path))));
    } catch (const std::exception& error) {
      fmt::print(stderr, "antiphon-info: skipping {}: {}\n", path.string(), error.what());
    }
  }
  return records;
}

}  // namespace

// A process belongs to the job if it was launched with one of the job's, or ran at the same time.
FlightRecords read_latest_job(const std::filesystem::path& folder) {
  std::vector<FlightRecord> all = read_all(folder);
  if (all.empty()) {
    throw std::runtime_error(fmt::format(
        "{} has no flight records; run the job with ANTIPHON_FLIGHT_RECORDS set to that folder",
        folder.string()));
  }
  std::ranges::sort(all, std::greater(), &FlightRecord::saved);
  std::set launch_ids{all.front().launch_id};
  double first_launch = all.front().launched;
  FlightRecords job;
  for (const FlightRecord& record : all) {
    if (record.saved >= first_launch || launch_ids.contains(record.launch_id)) {
      first_launch = std::min(first_launch, record.launched);
      launch_ids.insert(record.launch_id);
      job.emplace(record.id, record);
    }
  }
  return job;
}

}  // namespace antiphon::tools
