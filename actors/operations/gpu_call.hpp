#pragma once

#include <antiphon/detail/state.hpp>

#include "runtime/kernels/gpu.hpp"
#include "runtime/loop/completion.hpp"

#include <cstddef>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

namespace antiphon {

namespace nccl {
class Library;
}

/// The state of the future that `order_after` returns: it makes a stream wait for an operation.
class StreamWait final : public detail::ValueState<void>, public detail::Listener {
 public:
  StreamWait(const std::shared_ptr<detail::State>& awaited, Stream stream) noexcept
      : ValueState(awaited->host()), awaited_(awaited), stream_(stream) {}

  /// Makes the stream wait for `end`, unless the operation has completed already. If it returns
  /// true, the caller must settle this state.
  [[nodiscard]] bool enqueue(const Event& end) noexcept;
  /// The operation has completed.
  void notify() noexcept override;

  Completion completion;  ///< For settling it from a handler.

 private:
  void interrupt(const std::shared_ptr<State>& self) override;

  std::mutex mutex_;
  std::shared_ptr<detail::State> awaited_;  ///< Null once this state has its outcome.
  Stream stream_;
};

/// Ties an operation to its GPU: the stream work that it must follow, and the streams that must
/// follow it.
class GpuCall {
 public:
  using StreamWaits = std::vector<std::shared_ptr<StreamWait>>;

  /// `argument` names an argument that is on `gpu`. Without `nccl`, the operation is staged.
  GpuCall(Gpu& gpu, std::string_view argument, std::shared_ptr<const nccl::Library> nccl) noexcept
      : gpu_(gpu), argument_(argument), nccl_(std::move(nccl)) {}

  [[nodiscard]] Gpu& gpu() const noexcept { return gpu_; }
  [[nodiscard]] std::string_view argument() const noexcept { return argument_; }
  [[nodiscard]] const std::shared_ptr<const nccl::Library>& nccl() const noexcept { return nccl_; }

  /// During the call: the operation must not begin before the work that `stream` has now.
  void add_input_stream(Stream stream);
  /// Whether that work is done. On a GPU that has failed it counts as done.
  [[nodiscard]] bool are_inputs_ready() const noexcept;
  /// Makes the later work of `stream` wait for that work.
  void wait_for_inputs_on(Stream stream) const;

  /// For any thread. Returns whether the caller must settle `wait` now.
  [[nodiscard]] bool add(const std::shared_ptr<StreamWait>& wait);
  /// All of the operation's work has been enqueued, and is done at `end`. Returns the waits that
  /// the caller must settle.
  [[nodiscard]] StreamWaits set_end(std::shared_ptr<const Event> end);
  /// Forgets that end, for another attempt. Returns false if a stream already waits for it.
  [[nodiscard]] bool clear_end();

  /// Host copies of small buffers, which are used in their place.
  std::vector<std::byte> downloaded;

 private:
  struct Input {
    Stream stream;
    Event event;
  };

  Gpu& gpu_;
  std::string_view argument_;
  std::shared_ptr<const nccl::Library> nccl_;
  std::vector<Input> inputs_;

  std::mutex mutex_;
  std::shared_ptr<const Event> end_;
  std::vector<std::weak_ptr<StreamWait>> waits_;
  bool is_end_awaited_ = false;
};

}  // namespace antiphon
