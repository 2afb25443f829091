#include "actors/rank/diagnostics/trace.hpp"

#include "actors/rank/diagnostics/rank_file.hpp"
#include "runtime/system/background_queue.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace antiphon {

namespace {

constexpr std::size_t records_per_batch = 1024;
constexpr std::size_t max_waiting_batches = 256;

/// Any bytes, as a JSON string. Those that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// A JSON array of events. Viewers accept it without its closing bracket, so the file of a killed
/// rank can be read too.
class TraceFile {
 public:
  TraceFile(const std::string& directory, int rank, const std::string& job_name, Log log)
      : file_(RankFile::create(directory, "antiphon", rank, "ANTIPHON_TRACE or `trace_directory`")
                  .descriptor),
        rank_(rank),
        log_(std::move(log)) {
    const std::string process =
        fmt::format("rank {}{}{}", rank, job_name.empty() ? "" : " of ", job_name);
    write(fmt::format(R"([{{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
                      process_number(), json_string(process)));
  }
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() { static_cast<void>(write_some("]\n")); }

  void append(const std::vector<std::vector<CallRecord>>& batches, std::size_t dropped) noexcept {
    try {
      for (const auto& batch : batches) {
        std::string events;
        for (const CallRecord& record : batch) {
          events += events_of(record);
        }
        write(events);
      }
      if (dropped > 0) {
        log_.warning(fmt::format("the trace fell behind, and lacks up to {} operations",
                                 dropped * records_per_batch));
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the operations will say so
    }
  }

 private:
  /// Perfetto takes process 0 for the kernel.
  [[nodiscard]] int process_number() const noexcept { return rank_ + 1; }

  // Operations overlap, so each is an asynchronous slice.
  std::string events_of(const CallRecord& record) {
    const std::string name =
        json_string(record.label ? fmt::format("{} {}", *record.label, record.name) : record.name);
    const auto event = [&](char phase, TimePoint time, const std::string& arguments) {
      const auto nanoseconds = (time.time_since_epoch() + to_wall_clock_).count();
      return fmt::format(
          ",\n"
          R"({{"ph":"{}","cat":"antiphon","name":{},"pid":{},"id2":{{"local":"{}"}},"ts":{}.{:03},"args":{{{}}}}})",
          phase, name, process_number(), slices_, nanoseconds / 1000, nanoseconds % 1000,
          arguments);
    };
    ++slices_;
    return event('b', record.started, R"("call":)" + json_string(record.call())) +
           event('e', *record.ended,
                 record.error ? R"("error":)" + json_string(record.error->reason()) : "");
  }

  /// As `::write`, except that `ulimit -f` is an error, not a signal that ends the process.
  ssize_t write_some(std::string_view text) noexcept {
    if (rlimit limit{};
        getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes_ + text.size() > limit.rlim_cur) {
      errno = EFBIG;
      return -1;
    }
    const ssize_t written = ::write(file_.get(), text.data(), text.size());
    bytes_ += written > 0 ? static_cast<std::size_t>(written) : 0;
    return written;
  }

  void write(std::string_view text) {
    while (file_ && !text.empty()) {
      const ssize_t written = write_some(text);
      if (written >= 0) {
        text.remove_prefix(static_cast<std::size_t>(written));
      } else if (errno != EINTR) {
        const std::string reason = std::system_category().message(errno);
        log_.warning("the trace ends here, since its file cannot be written: " + reason);
        file_ = {};
      }
    }
  }

  Descriptor file_;
  std::size_t bytes_ = 0;
  int rank_;
  Log log_;
  std::chrono::nanoseconds to_wall_clock_ = wall_clock_offset();
  std::uint64_t slices_ = 0;
};

}  // namespace

Trace::Trace(const std::string& directory, int rank, const std::string& job_name, const Log& log,
             std::shared_ptr<CompletionPool> pool)
    : queue_(std::make_shared<BackgroundQueue<Batch>>(
          std::move(pool), max_waiting_batches,
          std::bind_front(&TraceFile::append,
                          std::make_shared<TraceFile>(directory, rank, job_name, log)))) {}

bool Trace::add(const CallRecord& record) {
  batch_.push_back(record);
  if (batch_.size() == records_per_batch) {
    flush();
  }
  return batch_.size() == 1;
}

void Trace::flush() {
  if (!batch_.empty()) {
    queue_->push(std::exchange(batch_, {}));
  }
}

}  // namespace antiphon
