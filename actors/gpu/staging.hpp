#pragma once

#include "runtime/kernels/processor.hpp"

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

namespace antiphon {

struct Operation;

/// One job's traffic between a GPU and the host's links, through pinned memory. Several chunks are
/// under way in each direction, so the copies overlap the links' work. Nothing here blocks.
///
/// It queues nothing until the program's streams have reached the operation. So its work is never
/// stuck, and a failure need not wait long for it.
class Staging {
 public:
  /// Where a chunk is bound.
  struct Address {
    int rank = 0;
    std::uint64_t segment = 0;
  };

  explicit Staging(std::shared_ptr<Operation> operation);

  /// Looks how far the GPU has come. Returns whether work may be queued.
  [[nodiscard]] bool catch_up();
  /// Whether there is something to catch up with, now or later.
  [[nodiscard]] bool is_waiting() const noexcept { return !has_begun_ || !marks_.empty(); }
  [[nodiscard]] bool has_news() const noexcept;
  [[nodiscard]] const Processor& processor() const noexcept { return processor_; }

  [[nodiscard]] bool can_download() const noexcept { return downloads_.size() < depth; }
  /// Has `source` copy a chunk of `region`, which may be empty, to the host.
  void download(const Processor& source, const Region& region, std::size_t offset,
                std::size_t bytes, Address address);

  /// Offers the chunks that are there to `send(address, data)`, in order, until it returns false.
  /// Returns whether it took any.
  template <class Send>
  bool deliver(Send send) {
    const std::size_t before = downloads_.size();
    while (!downloads_.empty() && downloads_.front().mark <= passed_ &&
           send(downloads_.front().address, downloads_.front().bytes())) {
      downloads_.pop_front();
    }
    return downloads_.size() < before;
  }
  [[nodiscard]] bool has_delivered_all() const noexcept { return downloads_.empty(); }

  [[nodiscard]] bool can_upload() const noexcept { return uploads_.size() < depth; }
  /// A copy of `data` that the GPU can read, in the work that is queued before the next `mark`.
  [[nodiscard]] Bytes pin(Bytes data);
  void mark();

  /// Says that all work has been queued. Returns whether it is done.
  bool finish();
  /// The job has ended. Its operation's future must wait for whatever the GPU is still doing.
  void let_go() noexcept;

 private:
  static constexpr std::size_t depth = 8;

  struct Slot {
    [[nodiscard]] MutableBytes bytes() const noexcept {
      return memory ? memory->bytes() : MutableBytes();
    }

    std::optional<Pinned> memory;
    std::uint64_t mark = 0;  ///< The GPU uses it until so many marks have been passed.
    Address address;
  };
  struct Remains;

  [[nodiscard]] std::uint64_t marks_made() const noexcept { return passed_ + marks_.size(); }
  [[nodiscard]] bool can_begin() const noexcept;

  std::shared_ptr<Operation> operation_;
  Gpu& gpu_;
  Processor processor_;
  bool has_begun_ = false;
  std::deque<Event> marks_;  ///< Those that the GPU has not been seen to pass.
  std::uint64_t passed_ = 0;
  std::optional<std::uint64_t> last_mark_;
  std::deque<Slot> downloads_;
  std::deque<Slot> uploads_;
};

}  // namespace antiphon
