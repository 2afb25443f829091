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

// NCCL carries whole operations, not frames. These types describe one operation to the launcher.

namespace antiphon::nccl {

/// One call of an NCCL function, with the arguments that can differ within an NCCL group.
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

/// The calls that one rank makes for an operation, as one NCCL group.
struct Program {
  /// A scalar of the program's type.
  struct Factor {
    void* number;
    Residence residence;
  };

  std::vector<Call> calls;
  Type type = Type::u8;
  Op op = Op::sum;
  std::optional<Factor> factor;  ///< For a PREMUL_SUM.
};

/// An operation's buffers. The object is used and destroyed off the loop, and lives until the GPU
/// no longer uses the buffers.
class LaunchBuffers {
 public:
  virtual ~LaunchBuffers() = default;

  /// The program's stream, if the operation is being captured in a CUDA graph.
  [[nodiscard]] virtual std::optional<Stream> captured_stream() const noexcept = 0;
  /// Enqueues the work that must precede the NCCL calls, and returns those calls.
  [[nodiscard]] virtual Program enqueue_before(Stream stream) = 0;
  /// Enqueues the work that must follow the NCCL calls.
  virtual void enqueue_after() = 0;
  /// All that work is done at `end`. It is not called under capture.
  virtual void on_enqueued(const Marker& end) = 0;
};

/// Carries a launch's progress from the launcher's thread to the loop.
class LaunchStatus {
 public:
  struct Update {
    /// Set when rank 0 has created a communicator. The other ranks need the id to join.
    std::optional<UniqueId> id;
    /// The work has finished without a local error. It may still have used data from a rank that
    /// aborted.
    bool has_completed = false;
    std::exception_ptr failure;
  };

  /// `notify` is called on the launcher's thread. It should not allocate: a failure is posted once.
  explicit LaunchStatus(std::function<void()> notify) noexcept : notify_(std::move(notify)) {}

  void post(const std::function<void(Update&)>& write) {
    {
      const std::scoped_lock lock(mutex_);
      write(news_);
    }
    const std::scoped_lock lock(notify_mutex_);
    if (is_listening_) {
      notify_();
    }
  }

  /// After this, `notify` is not called. A launcher that CUDA blocks can outlive the loop.
  void stop_listening() noexcept {
    const std::scoped_lock lock(notify_mutex_);
    is_listening_ = false;
  }

  void post_completion() {
    post([](Update& update) { update.has_completed = true; });
  }

  /// Returns the fields that were posted since the previous call.
  [[nodiscard]] Update take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(news_, {});
  }

  // On the other ranks, the loop passes that id to the launcher.

  void set_id_of_rank_0(const UniqueId& id) {
    const std::scoped_lock lock(mutex_);
    id_of_rank_0_ = id;
  }
  [[nodiscard]] std::optional<UniqueId> id_of_rank_0() {
    const std::scoped_lock lock(mutex_);
    return id_of_rank_0_;
  }

 private:
  std::recursive_mutex notify_mutex_;  ///< `notify_` may run the loop, which may stop listening.
  std::function<void()> notify_;
  bool is_listening_ = true;

  std::mutex mutex_;
  Update news_;
  std::optional<UniqueId> id_of_rank_0_;
};

/// One launch, as it is submitted to the launcher.
struct LaunchTask {
  std::unique_ptr<LaunchBuffers> buffers;  ///< Null if it only creates the communicator.
  std::shared_ptr<LaunchStatus> status;
};

}  // namespace antiphon::nccl
