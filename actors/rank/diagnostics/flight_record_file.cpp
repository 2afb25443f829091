#include "actors/rank/diagnostics/flight_record_file.hpp"

#include "actors/rank/diagnostics/rank_file.hpp"
#include "runtime/system/background_queue.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace antiphon {
namespace {

constexpr int flight_record_version = 1;
constexpr std::size_t max_waiting_snapshots = 8;

const char* state_of(const CallRecord& record) noexcept {
  if (!record.error) {
    return record.ended ? "succeeded" : "pending";
  }
  // A shutdown ends servers and receives in every job. In a collective, it shows a missing rank.
  const bool is_routine =
      record.is_error_expected || (record.error->code() == ErrorCode::shutdown &&
                                   !std::holds_alternative<CollectiveDetails>(record.details));
  return is_routine ? "ended" : "failed";
}

double wall_seconds(TimePoint time) noexcept {
  return std::chrono::duration<double>(time.time_since_epoch() + wall_clock_offset()).count();
}

nlohmann::json json_of(const CallRecord& record, TimePoint now) {
  const std::chrono::duration<double> age = now - record.started;
  nlohmann::json json{{"call", record.call()},
                      {"context", record.context},
                      {"age", age.count()},
                      {"state", state_of(record)}};
  if (record.error) {
    json["error"] = record.error->reason();
  }
  if (const auto* const collective = std::get_if<CollectiveDetails>(&record.details)) {
    json["number"] = collective->number;
  } else if (const auto* const send = std::get_if<SendDetails>(&record.details)) {
    json["peer"] = send->to;
  } else if (const auto* const receive = std::get_if<ReceiveDetails>(&record.details);
             receive != nullptr && receive->senders == 1) {
    json["peer"] = receive->first_sender;
  }
  return json;
}

class SnapshotWriter {
 public:
  SnapshotWriter(const std::string& directory, int rank, Log log)
      : path_(std::filesystem::absolute(
            RankFile::create(directory, "flight-record", rank,
                             "ANTIPHON_FLIGHT_RECORDS or `flight_record_directory`")
                .path)),
        rank_(rank),
        log_(std::move(log)) {}

  void operator()(const std::vector<FlightRecordSnapshot>& snapshots,
                  std::size_t /*dropped*/) noexcept try {
    // A rank that is killed while it writes still leaves a whole file.
    const std::string partial = path_.string() + ".partial";
    std::ofstream out(partial);
    out << text_of(snapshots.back()) << '\n';
    out.close();
    if ((!out || rename(partial.c_str(), path_.c_str()) != 0) &&
        !std::exchange(has_warned_, true)) {
      const std::string reason = std::system_category().message(errno);
      log_.warning(
          fmt::format("the flight record {} cannot be written: {}", path_.string(), reason));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next snapshot may succeed
  }

 private:
  [[nodiscard]] std::string text_of(const FlightRecordSnapshot& snapshot) const {
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), HOST_NAME_MAX);
    nlohmann::json json{{"version", flight_record_version},
                        {"launched", launched_},
                        {"saved", wall_seconds(snapshot.time)},
                        {"id", snapshot.own_name},
                        {"launch_id", snapshot.first_name},
                        {"rank", rank_},
                        {"host", host.data()},
                        {"pid", getpid()},
                        {"members", nlohmann::json::object()},
                        {"operations", nlohmann::json::array()}};
    for (const auto& [context, members] : snapshot.members) {
      json["members"][std::to_string(context)] = *members;
    }
    for (const CallRecord& record : snapshot.operations) {
      json["operations"].push_back(json_of(record, snapshot.time));
    }
    return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  std::filesystem::path path_;
  int rank_;
  Log log_;
  double launched_ = wall_seconds(TimePoint::clock::now());
  bool has_warned_ = false;
};

}  // namespace

FlightRecordFile::FlightRecordFile(const std::string& directory, int rank, const Log& log,
                                   std::shared_ptr<CompletionPool> pool)
    : queue_(std::make_shared<BackgroundQueue<FlightRecordSnapshot>>(
          std::move(pool), max_waiting_snapshots, SnapshotWriter(directory, rank, log))) {}

void FlightRecordFile::write(FlightRecordSnapshot snapshot) const noexcept {
  queue_->push(std::move(snapshot));
}

}  // namespace antiphon
