#pragma once

#include "actors/protocol/frames.hpp"
#include "runtime/kernels/ipc_memory.hpp"
#include "transport/endpoint.hpp"
#include "transport/shm/heap.hpp"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

namespace antiphon {

/// What one end of a shared-memory link knows about CUDA IPC with the other end.
///
/// A sender copies a chunk into a slot of its `IpcPool`, and sends a `Loan` of that slot. The
/// receiver's GPU reads the slot, and the receiver then returns the loan. Before the first loan,
/// the sender offers its pool, and the receiver accepts once it has opened the pool. Until then,
/// and whenever no slot is free, chunks go through the host.
class CudaIpcLink {
 public:
  /// A slot that holds a chunk. If it is destroyed early, the receiver discards what it has read.
  struct LentSlot {
    IpcPool::Slot slot;
    Lease lease;  // After `slot`, so that the lease ends before the slot is reused.
    Loan loan;
  };

  explicit CudaIpcLink(Endpoint& endpoint) noexcept : endpoint_(endpoint) {}

  /// The endpoint's object, which is made on first use.
  [[nodiscard]] static CudaIpcLink& of(Endpoint& endpoint);
  [[nodiscard]] PeerId peer() const noexcept { return endpoint_.peer(); }

  /// Takes a frame of the stream `cuda_ipc_stream`.
  void on_control(const Frame& frame);

  // For a sender whose receiver has its buffer on the same GPU.

  /// A slot for a chunk of `bytes`, if the peer can read one now. Otherwise it offers the pool.
  [[nodiscard]] std::optional<LentSlot> try_lend(Gpu& gpu, Heap& heap, std::size_t bytes);
  [[nodiscard]] bool is_returned(const Loan& loan) const noexcept;

  // For a receiver.

  /// Opens and accepts the peer's pool, if it has offered one on `gpu`. It does not wait for CUDA,
  /// so call it repeatedly until the pool is open.
  void accept_offer(Gpu& gpu);
  /// The device memory of `loan`. It is valid for as long as `mapping()` is kept.
  [[nodiscard]] Bytes borrow(const Loan& loan) const;
  [[nodiscard]] const std::shared_ptr<IpcMapping>& mapping() const noexcept { return mapping_; }
  /// The GPU has read the loan. Returns false if the sender had withdrawn it.
  [[nodiscard]] bool give_back(const Loan& loan);

 private:
  void send_control(CudaIpcControl what, const Loan& loan = {}, Bytes body = {});

  Endpoint& endpoint_;

  // As a sender.
  const Gpu* offered_gpu_ = nullptr;
  bool is_accepted_ = false;
  std::map<std::uint16_t, std::uint64_t> returned_;  ///< The last generation of each lease slot.

  // As a receiver.
  std::optional<IpcExport> peer_pool_;
  std::shared_ptr<IpcMapping> mapping_;
  bool has_accepted_ = false;
};

}  // namespace antiphon
