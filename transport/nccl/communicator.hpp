#pragma once

#include "transport/nccl/launch_task.hpp"

#include <atomic>
#include <deque>

namespace antiphon::nccl {

/// A non-blocking communicator, its stream, and the flights on it. It is made at its first flight.
class Communicator {
 public:
  Communicator(std::shared_ptr<const Library> library, Gpu& gpu, int rank, int size)
      : library_(std::move(library)), gpu_(gpu), rank_(rank), size_(size) {}

  // For any thread.

  /// What rank 0's bulletin has said.
  void set_id(const UniqueId& id);
  /// It launches nothing more, and is to be closed.
  void condemn() noexcept { is_condemned_ = true; }
  [[nodiscard]] bool is_condemned() const noexcept { return is_condemned_; }

  // For one thread at a time. A failure goes to the bulletins, and condemns it.

  /// Goes on with the launch of `flight`, whose cargo it takes. Returns whether that is over.
  /// On the GPU it comes after `last_end`, if there is one, and its own end takes that place.
  [[nodiscard]] bool launch(LaunchTask& flight, std::shared_ptr<const Event>& last_end) noexcept;
  /// Looks after its flights. Returns whether any has ended.
  bool watch() noexcept;
  [[nodiscard]] bool has_flights() const noexcept { return !airborne_.empty(); }
  /// Whether NCCL may yet put a kernel in the stream.
  [[nodiscard]] bool is_launching() const noexcept {
    return has_flights() && !airborne_.back().end;
  }

  // The end of a condemned one. Both block, and they may run at once unless it `is_launching`.

  void abort() noexcept;
  /// Destroys the cargoes, once the GPU has let go of them.
  void unload() noexcept;

 private:
  struct Airborne {
    LaunchTask flight;
    std::shared_ptr<const Event> end;  ///< Null while NCCL is still launching it.
  };

  [[nodiscard]] bool connect(LaunchStatus& bulletin);
  /// Whether NCCL has done all that it was asked, as far as the host is concerned.
  [[nodiscard]] bool is_ready() const;
  void issue(const Program& program);
  [[nodiscard]] Result issue(const Call& call, Type type, Op op) const;
  void conclude(Airborne& latest);
  void fail(LaunchStatus* also) noexcept;

  std::shared_ptr<const Library> library_;
  Gpu& gpu_;
  int rank_;
  int size_;
  std::atomic<bool> is_condemned_ = false;
  std::mutex mutex_;
  std::optional<UniqueId> id_;

  std::optional<SideStream> stream_;
  Handle handle_ = nullptr;
  std::optional<Op> premul_sum_;  ///< Of the flight that is being launched.
  std::deque<Airborne> airborne_;
};

}  // namespace antiphon::nccl
