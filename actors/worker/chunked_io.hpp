#pragma once

#include "actors/chunks/chunk_stream.hpp"
#include "actors/chunks/staging.hpp"
#include "actors/messages.hpp"

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace antiphon {

/// The endpoint to a member of the task's group. If that peer is not connected, it notes so in the
/// task and returns null.
inline Endpoint* find_endpoint(const EndpointTable& endpoints, CollectiveTask& task,
                               int rank) noexcept {
  const PeerId peer = task.members.peer(rank);
  const auto index = static_cast<std::size_t>(peer);
  if (index < endpoints.size() && endpoints[index] != nullptr) [[likely]] {
    return endpoints[index];
  }
  task.missing_endpoint = peer;
  return nullptr;
}

/// Sends and receives the chunks of a large collective.
///
/// A chunk is used where it lies if its step is due, as nearly all are. A chunk that comes early is
/// copied, so that it holds up nothing behind it. The plan's window bounds how many can.
class ChunkedIo final : private StepIo {
 public:
  /// Before the signature check, to which it declares whether zero-copy is possible.
  [[gnu::noinline]] ChunkedIo(CollectiveTask& task, const EndpointTable& endpoints);

  /// Runs the task's executor for one slice.
  [[gnu::noinline]] Progress advance(CollectiveInbox& inbox, const EndpointTable& endpoints);
  /// Copies the chunks that the inbox lists and that are still on their links. Returns whether
  /// there were any.
  [[gnu::noinline]] bool store_early_chunks(CollectiveInbox& inbox, const EndpointTable& endpoints);
  /// After this, nothing uses the collective's buffers.
  void close() noexcept;

  // For `StagedIo`, during `advance`.

  [[nodiscard]] Endpoint* endpoint_of(int rank) const noexcept {
    return find_endpoint(*endpoints_, task_, rank);
  }
  bool send_staged(int rank, std::uint64_t segment, Bytes body, bool is_cuda_ipc);
  std::optional<Bytes> receive(int rank, std::uint64_t segment, MutableBytes place) override;
  /// The chunk of the last `receive`.
  [[nodiscard]] const Frame& received() const noexcept { return *received_; }
  bool release(int rank) override;

 private:
  /// By peer and segment, each in the order of arrival.
  using EarlyChunks = std::multimap<std::pair<PeerId, std::uint64_t>, StoredFrame>;

  /// Returns the `SignatureHeader::zero_copy_methods` that are open to this rank.
  std::uint8_t allow_zero_copy(const EndpointTable& endpoints);
  [[nodiscard]] bool can_read_all_peers_by_cma(const EndpointTable& endpoints) const;
  [[gnu::noinline]] Progress advance_staged(ScheduleExecutor& executor);

  bool has_room(int rank, std::size_t bytes) override;
  bool send(int rank, std::uint64_t segment, Bytes data, bool is_stable) override;
  MutableBytes reusable(int rank) override;

  CollectiveTask& task_;
  std::optional<Staging> staging_;
  ChunkStream chunks_;
  EarlyChunks early_;
  std::set<PeerId> withdrawn_;  ///< Peers that ended a zero-copy chunk while it was being read.

  // Valid during `advance`.
  const CollectiveInbox* inbox_ = nullptr;
  const EndpointTable* endpoints_ = nullptr;
  const Frame* received_ = nullptr;
  EarlyChunks::iterator received_early_;  ///< `received_`, or the end if it is on its link.
  bool should_retry_ = false;
};

}  // namespace antiphon
