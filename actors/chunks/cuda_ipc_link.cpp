#include "actors/chunks/cuda_ipc_link.hpp"

#include <bit>
#include <utility>

namespace antiphon {

CudaIpcLink& CudaIpcLink::of(Endpoint& endpoint) {
  if (!endpoint.cuda_ipc) {
    endpoint.cuda_ipc = std::make_shared<CudaIpcLink>(endpoint);
  }
  return *endpoint.cuda_ipc;
}

void CudaIpcLink::send_control(CudaIpcControl what, const Loan& loan, Bytes body) {
  const ChunkHeader header{
      .stream = cuda_ipc_stream, .segment = static_cast<std::uint64_t>(what), .loan = loan};
  endpoint_.send({object_bytes(header), body});
}

void CudaIpcLink::on_control(const Frame& frame) {
  const auto header = header_of<ChunkHeader>(frame);
  Bytes body = frame.body;
  switch (static_cast<CudaIpcControl>(header.segment)) {
    case CudaIpcControl::offer: peer_pool_ = take<IpcExport>(body); break;
    case CudaIpcControl::accept: is_accepted_ = true; break;
    case CudaIpcControl::give_back: {
      // A withdrawn loan can come back after a later one that has the same lease slot.
      std::uint64_t& latest = returned_[header.loan.slot];
      latest = std::max(latest, header.loan.generation);
    }
  }
}

std::optional<CudaIpcLink::LentSlot> CudaIpcLink::try_lend(Gpu& gpu, Heap& heap,
                                                           std::size_t bytes) {
  const IpcExport* const pool =
      endpoint_.link().peer_heap() != nullptr ? gpu.ipc_pool().exported() : nullptr;
  if (pool != nullptr && offered_gpu_ == nullptr) {
    offered_gpu_ = &gpu;
    send_control(CudaIpcControl::offer, {}, object_bytes(*pool));
  }
  if (pool == nullptr || !is_accepted_ || offered_gpu_ != &gpu || bytes > IpcPool::slot_bytes) {
    return std::nullopt;
  }
  IpcPool::Slot slot = gpu.ipc_pool().take();
  const Bytes data(slot.get(), slot ? bytes : 0);
  auto lease =
      slot ? heap.lease_for_cuda_ipc(data, address_of(data) - pool->address) : std::nullopt;
  if (!lease) {
    return std::nullopt;
  }
  endpoint_.count_cuda_ipc(bytes);
  const Loan loan = lease->lend(data).value();
  return LentSlot{std::move(slot), std::move(*lease), loan};
}

bool CudaIpcLink::is_returned(const Loan& loan) const noexcept {
  const auto found = returned_.find(loan.slot);
  return found != returned_.end() && found->second == loan.generation;
}

void CudaIpcLink::accept_offer(Gpu& gpu) {
  if (has_accepted_ || !peer_pool_ || peer_pool_->gpu != gpu.identity()) {
    return;
  }
  if (!mapping_) {
    mapping_ = std::make_shared<IpcMapping>(gpu, *peer_pool_);
  }
  if (mapping_->data() != nullptr) {
    has_accepted_ = true;
    send_control(CudaIpcControl::accept);
  }
}

Bytes CudaIpcLink::borrow(const Loan& loan) const {
  expect(has_accepted_ && loan.bytes <= IpcPool::slot_bytes &&
             loan.offset <= (IpcPool::slot_count - 1) * IpcPool::slot_bytes &&
             loan.slot < HeapHeader::lease_slots && endpoint_.link().peer_heap() != nullptr,
         "it sent an invalid reference to its GPU memory");
  return {mapping_->data() + loan.offset, loan.bytes};
}

bool CudaIpcLink::give_back(const Loan& loan) {
  const bool was_valid = endpoint_.link().peer_heap()->still_valid(loan);
  send_control(CudaIpcControl::give_back, loan);
  return was_valid;
}

}  // namespace antiphon
