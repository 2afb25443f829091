#pragma once

#include <antiphon/detail/state.hpp>

#include "runtime/kernels/gpu.hpp"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace antiphon {

namespace nccl {
class Library;
}

/// The state of the future that `order_after` returns: it makes a stream wait for an operation.
/// It completes with the operation, unless a thread has already claimed it to enqueue the wait.
class StreamWait final : public detail::ValueState<void>, public detail::Listener {
 public:
  using OnFailure = std::function<void(const Error&)>;

  StreamWait(const std::shared_ptr<detail::State>& awaited, Stream stream, OnFailure on_failure)
      : ValueState(awaited->host()),
        on_late_failure(std::move(on_failure)),
        awaited_(awaited),
        stream_(stream) {}

  /// If it returns true, the caller must call `enqueue`.
  [[nodiscard]] bool claim() noexcept { return take_awaited() != nullptr; }
  /// Makes the stream wait for `end`, and completes this state.
  void enqueue(const Marker& end) noexcept;
  /// The operation has completed.
  void notify() noexcept override;

  /// Is called on the loop, if the operation fails after this state has been claimed.
  OnFailure on_late_failure;

 private:
  void interrupt(const std::shared_ptr<State>& self) override;
  [[nodiscard]] std::shared_ptr<detail::State> take_awaited() noexcept;

  std::mutex mutex_;
  std::shared_ptr<detail::State> awaited_;
  Stream stream_;
};

/// Ties an operation to its GPU: the stream work that it waits for, and the streams that wait
/// for it. The operation may take several *attempts*, as when a message is sent again.
class GpuCall {
 public:
  /// `argument` names an argument that is on `gpu`. Without `nccl`, the operation is staged.
  GpuCall(Gpu& gpu, std::string_view argument, std::shared_ptr<const nccl::Library> nccl) noexcept
      : gpu_(gpu), argument_(argument), nccl_(std::move(nccl)) {}

  [[nodiscard]] Gpu& gpu() const noexcept { return gpu_; }
  [[nodiscard]] std::string_view argument() const noexcept { return argument_; }
  [[nodiscard]] const std::shared_ptr<const nccl::Library>& nccl() const noexcept { return nccl_; }
  /// Set if the operation is being captured in a CUDA graph, on that stream.
  [[nodiscard]] const std::optional<Stream>& captured_stream() const noexcept {
    return captured_stream_;
  }

  // For other threads than the loop's, since these call CUDA.

  /// During the call: the operation must not begin before the work that `stream` has now.
  void add_input_stream(Stream stream, bool may_be_captured);
  /// Makes the later work of `stream` wait for the work that `add_input_stream` has recorded.
  void wait_for_inputs_on(Stream stream) const;
  /// Enqueues `wait` once the operation's end marker is known.
  void add(const std::shared_ptr<StreamWait>& wait);
  /// All work of `attempt` has been enqueued, and is done at `end`.
  void set_end(std::uint64_t attempt, const Marker& end);

  // For the loop.

  /// Whether the input streams have reached the operation. On a GPU that has failed, they have.
  [[nodiscard]] bool are_inputs_ready() const noexcept;
  [[nodiscard]] std::uint64_t attempt() const noexcept { return attempt_; }
  /// Forgets the end marker, for another attempt. Returns false if a stream already waits for it.
  [[nodiscard]] bool restart();
  /// The attempt has failed. If a stream waits for its end marker, this calls `on_late_failure`,
  /// once.
  void on_failure(const Error& error) noexcept;

  /// Host copies of small buffers, which are used in their place.
  std::vector<std::byte> downloaded;
  /// For a staged collective: the other ranks whose buffers are on this GPU, in ascending order.
  std::vector<int> ranks_on_same_gpu;

 private:
  /// Needs `mutex_`.
  [[nodiscard]] bool claim(StreamWait& wait);

  struct Input {
    Stream stream;
    std::optional<Marker> marker;  ///< Empty under capture.
  };

  Gpu& gpu_;
  std::string_view argument_;
  std::shared_ptr<const nccl::Library> nccl_;
  std::vector<Input> inputs_;
  std::optional<Stream> captured_stream_;

  std::mutex mutex_;  ///< It is never held during a call of CUDA.
  std::uint64_t attempt_ = 0;
  std::optional<Marker> end_;
  std::vector<std::weak_ptr<StreamWait>> waits_;  ///< Those that wait for `end_` to be set.
  /// The `on_late_failure` of each stream that waits for `end_`.
  std::vector<StreamWait::OnFailure> late_failure_handlers_;
};

}  // namespace antiphon
