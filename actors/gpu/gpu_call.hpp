#pragma once

#include <antiphon/detail/state.hpp>

#include "actors/offstage.hpp"
#include "runtime/kernels/gpu.hpp"

#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

namespace antiphon {

namespace nccl {
class Library;
}

/// The state of the future that `order_after` gives.
class Follower final : public detail::ValueState<void>, public detail::Listener {
 public:
  Follower(const std::shared_ptr<detail::State>& leader, Stream stream) noexcept
      : ValueState(leader->host()), leader_(leader), stream_(stream) {}

  /// Has the stream wait for `end`, unless it is too late for that. If so, the caller must settle
  /// it.
  [[nodiscard]] bool follow(const Event& end) noexcept;
  /// The leader has completed.
  void notify() noexcept override;

 private:
  void interrupt() override;

  std::mutex mutex_;
  std::shared_ptr<detail::State> leader_;  ///< Null once this has its outcome.
  Stream stream_;
};

/// What ties an operation to its GPU: the work that it must follow, and the streams that are to
/// follow it.
class GpuCall {
 public:
  using Followers = std::vector<std::shared_ptr<Follower>>;

  /// `argument` is the name of one that is on `gpu`. Without `nccl`, the operation is staged.
  GpuCall(Gpu& gpu, std::string_view argument, Offstage& offstage,
          std::shared_ptr<const nccl::Library> nccl) noexcept
      : gpu_(gpu), argument_(argument), offstage_(offstage), nccl_(std::move(nccl)) {}

  [[nodiscard]] Gpu& gpu() const noexcept { return gpu_; }
  [[nodiscard]] std::string_view argument() const noexcept { return argument_; }
  [[nodiscard]] Offstage& offstage() const noexcept { return offstage_; }
  [[nodiscard]] const std::shared_ptr<const nccl::Library>& nccl() const noexcept { return nccl_; }

  /// During the call: the operation must not begin before the work that `stream` has now.
  void follow(Stream stream);
  /// Whether that work is done. It counts as done on a GPU that has failed, where all else will
  /// too.
  [[nodiscard]] bool is_reached() const noexcept;
  /// Has the later work of `stream` wait for that work.
  void precede(Stream stream) const;

  /// Returns whether `follower` must be settled now. For any thread.
  [[nodiscard]] bool add(const std::shared_ptr<Follower>& follower);
  /// All the operation's work has been queued, and is over at `end`. Returns those that must be
  /// settled.
  [[nodiscard]] Followers publish(std::shared_ptr<const Event> end);
  /// For another attempt. Returns false if a stream has been told that this one was the last.
  [[nodiscard]] bool retract();

  /// Copies of small buffers, which stand in for them.
  std::vector<std::byte> downloaded;

 private:
  struct Input {
    Stream stream;
    Event event;
  };

  Gpu& gpu_;
  std::string_view argument_;
  Offstage& offstage_;
  std::shared_ptr<const nccl::Library> nccl_;
  std::vector<Input> inputs_;

  std::mutex mutex_;
  std::shared_ptr<const Event> end_;
  std::vector<std::weak_ptr<Follower>> followers_;
  bool is_followed_ = false;
};

}  // namespace antiphon
