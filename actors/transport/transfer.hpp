#pragma once

#include "actors/chunks/chunk_stream.hpp"
#include "actors/chunks/staging.hpp"
#include "actors/messages.hpp"

#include <cstddef>
#include <memory>

namespace antiphon {

/// Moves the data of one large message, or of a download from a GPU. A transport actor owns it, and
/// advances it when a chunk arrives, a link has room, or the GPU has come further.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Moves up to `slice_bytes`. Throws to fail the transfer.
  virtual Progress advance() = 0;
  /// Null unless it works on a GPU.
  [[nodiscard]] virtual const Staging* staging() const noexcept { return nullptr; }
};

/// `zero_copy_heap` is null unless the receiver can read this process's heap.
std::unique_ptr<Transfer> make_transfer(message::StartSend request, Endpoint& endpoint,
                                        std::size_t chunk_bytes, Heap* zero_copy_heap);
std::unique_ptr<Transfer> make_transfer(message::StartReceive request, Endpoint& endpoint);
std::unique_ptr<Transfer> make_transfer(message::StartDownload request);

}  // namespace antiphon
