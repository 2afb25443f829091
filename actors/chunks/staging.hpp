#pragma once

#include "actors/operations/operation.hpp"
#include "runtime/kernels/processor.hpp"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

namespace antiphon {

/// Moves one operation's chunks between a GPU and the host's links, through pinned memory. Several
/// chunks are in flight in each direction, so the copies overlap the links' work. Nothing blocks.
///
/// It enqueues nothing until the program's streams have reached the operation. So its own work is
/// never stuck, and a failure need not wait long for it.
class Staging {
 public:
  /// Where a downloaded chunk is to be sent.
  struct Destination {
    int rank = 0;
    std::uint64_t segment = 0;
  };

  /// `operation` must be alive until `close`.
  explicit Staging(Operation& operation);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Checks how far the GPU has come. Returns whether work may be enqueued.
  [[nodiscard]] bool update();
  /// Whether it waits for the GPU.
  [[nodiscard]] bool is_waiting() const noexcept { return !has_begun_ || !events_.empty(); }
  /// Whether `update` would find something new.
  [[nodiscard]] bool has_news() const noexcept;
  [[nodiscard]] const Processor& processor() const noexcept { return processor_; }

  [[nodiscard]] bool can_download() const noexcept;
  /// Has `source` copy a chunk of `region`, which may be empty, to the host.
  void download(const Processor& source, const Region& region, std::size_t offset,
                std::size_t bytes, Destination destination);
  /// Passes the downloaded chunks to `send(destination, data)`, in order, until that returns false.
  /// Returns whether it took any.
  bool send_downloads(const std::function<bool(Destination, Bytes)>& send);
  [[nodiscard]] bool has_sent_all() const noexcept;

  [[nodiscard]] bool can_upload() const noexcept;
  /// A pinned copy of `data`, for the GPU work that is enqueued before the next `record_event`.
  [[nodiscard]] Bytes pin(Bytes data);
  void record_event();

  /// Says that all work has been enqueued. Returns whether it is done.
  bool finish();
  /// Makes the operation's future wait for whatever the GPU is still doing.
  void close() noexcept;

 private:
  struct Buffers;

  [[nodiscard]] std::uint64_t events_recorded() const noexcept {
    return events_passed_ + events_.size();
  }
  [[nodiscard]] bool can_begin() const noexcept;

  Operation& operation_;
  Gpu& gpu_;
  Processor processor_;
  bool has_begun_ = false;
  std::deque<Event> events_;  ///< Those that have not been seen to complete.
  std::uint64_t events_passed_ = 0;
  std::optional<std::uint64_t> last_event_;
  std::shared_ptr<Buffers> buffers_;  ///< Null after `close`.
};

}  // namespace antiphon
