#pragma once

#include "actors/worker/chunked_io.hpp"

namespace antiphon {

/// Lets an executor on a GPU use the host's links. What it sends is downloaded first, and what it
/// receives is put where the kernels can read it.
class StagedIo final : private StepIo {
 public:
  StagedIo(ChunkedIo& links, Staging& staging, const CollectiveTask& task) noexcept
      : links_(links), staging_(staging), task_(task) {}

  /// Returns `done` once the GPU has finished and everything has been sent.
  Progress advance(ScheduleExecutor& executor);

 private:
  bool has_room(int rank, std::size_t bytes) override;
  bool send(int rank, std::uint64_t segment, Bytes data, bool is_stable) override;
  std::optional<Bytes> receive(int rank, std::uint64_t segment, MutableBytes place) override;
  bool release(int rank) override;

  ChunkedIo& links_;
  Staging& staging_;
  const CollectiveTask& task_;
  bool has_uploaded_ = false;  ///< The last `receive` had data.
};

}  // namespace antiphon
