#pragma once

#include <antiphon/error.hpp>

#include "runtime/kernels/gpu.hpp"
#include "transport/nccl/library.hpp"

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

// NCCL moves whole operations, and not frames. This is how it is given one.

namespace antiphon::nccl {

/// One of NCCL's functions, with those of its arguments that differ within a group.
struct Call {
  enum class Kind : std::uint8_t {
    broadcast,
    reduce,
    all_reduce,
    reduce_scatter,
    all_gather,
    send,
    receive
  };

  Kind kind;
  const std::byte* from;
  std::byte* to;
  std::size_t count;
  int rank = 0;  ///< The root, or the peer.
};

/// What one rank launches for an operation, as one group.
struct Program {
  /// One number of the program's type.
  struct Factor {
    void* number;
    Residence residence;
  };

  std::vector<Call> calls;
  Type type = Type::u8;
  Op op = Op::sum;
  std::optional<Factor> factor;  ///< For a PREMUL_SUM.
};

/// An operation's buffers. It is used, and then destroyed, away from the loop, and lasts until the
/// GPU has done with them.
class LaunchBuffers {
 public:
  virtual ~LaunchBuffers() = default;

  /// Queues what must come before the program.
  [[nodiscard]] virtual Program load(Stream stream) = 0;
  /// Queues what must come after it.
  virtual void unload() = 0;
};

/// Where the launcher says how a flight is doing.
class LaunchStatus {
 public:
  struct News {
    /// Rank 0 has begun a new communicator, and the others need this to join it.
    std::optional<UniqueId> id;
    /// All its work has been queued, and is over at this point.
    std::shared_ptr<const Event> end;
    /// That work is done, without an error here. It may still have used data of a rank that
    /// aborted.
    bool has_completed = false;
    std::exception_ptr failure;
  };

  /// `notify` is called on the launcher's thread.
  explicit LaunchStatus(std::function<void()> notify) noexcept : notify_(std::move(notify)) {}

  void post(const std::function<void(News&)>& write) {
    {
      const std::scoped_lock lock(mutex_);
      write(news_);
    }
    notify_();
  }

  /// What is new since the last time.
  [[nodiscard]] News take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(news_, {});
  }

 private:
  std::function<void()> notify_;
  std::mutex mutex_;
  News news_;
};

/// One launch.
struct LaunchTask {
  std::unique_ptr<LaunchBuffers> cargo;
  std::shared_ptr<LaunchStatus> bulletin;
};

}  // namespace antiphon::nccl
