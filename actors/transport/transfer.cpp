#include "actors/transport/transfer.hpp"

#include "runtime/kernels/bounce_buffer.hpp"
#include "runtime/system/settings.hpp"

#include <algorithm>
#include <deque>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {
namespace {

/// A position in the parts of a message. No chunk spans two parts.
class PartCursor {
 public:
  template <class Part>
  explicit PartCursor(std::span<const Part> parts) {
    for (const Part& part : parts) {
      if (part.count() > 0) {
        parts_.push_back({Region(part), antiphon::is_on_gpu(part)});
      }
    }
  }

  [[nodiscard]] bool at_end() const noexcept { return index_ == parts_.size(); }
  [[nodiscard]] const Region& part() const noexcept { return parts_[index_].memory; }
  [[nodiscard]] bool is_on_gpu() const noexcept { return parts_[index_].is_on_gpu; }
  [[nodiscard]] std::size_t offset() const noexcept { return offset_; }
  [[nodiscard]] std::size_t rest_of_part() const noexcept { return part().size() - offset_; }

  void advance(std::size_t bytes) noexcept {
    offset_ += bytes;
    if (rest_of_part() == 0) {
      offset_ = 0;
      ++index_;
    }
  }

 private:
  struct Entry {
    Region memory;
    bool is_on_gpu;
  };

  std::vector<Entry> parts_;
  std::size_t index_ = 0;
  std::size_t offset_ = 0;
};

class HostSend final : public Transfer {
 public:
  HostSend(message::StartSend request, Endpoint& endpoint, std::size_t chunk_bytes, Heap* heap)
      : send_(std::move(request.send)),
        endpoint_(endpoint),
        chunk_bytes_(chunk_bytes),
        next_(send_->parts),
        chunks_(/*is_collective=*/false, request.stream, request.id) {
    for (const ConstBuffer& part : send_->parts) {
      if (heap != nullptr && part.count() > 0 && part.contiguous()) {
        chunks_.allow_zero_copy(heap->lease(bytes_of(part)));
      }
    }
  }

  Progress advance() override {
    for (std::size_t moved = 0; moved < slice_bytes;) {
      if (next_.at_end()) {
        return Progress::blocked;
      }
      const std::size_t bytes = std::min(chunk_bytes_, next_.rest_of_part());
      const Bytes data = packed_.read(next_.part(), next_.offset(), bytes);
      if (!chunks_.send(endpoint_, 0, data, /*is_stable=*/true)) {
        return Progress::blocked;
      }
      next_.advance(bytes);
      moved += bytes;
    }
    return Progress::yielded;
  }

 private:
  std::shared_ptr<SendOperation> send_;
  Endpoint& endpoint_;
  std::size_t chunk_bytes_;
  PartCursor next_;
  BounceBuffer packed_;
  ChunkStream chunks_;  // Last, since its destructor may read the others' memory.
};

class HostReceive final : public Transfer {
 public:
  HostReceive(message::StartReceive request, Endpoint& endpoint)
      : request_(std::move(request)),
        endpoint_(endpoint),
        next_(request_.parts),
        chunks_(/*is_collective=*/false, request_.id, request_.id) {}

  Progress advance() override {
    if (request_.eager_data && !next_.at_end()) {
      next_.part().write(0, *request_.eager_data);
      return Progress::done;
    }
    for (std::size_t moved = 0; !next_.at_end();) {
      const Frame* const front = chunks_.peek(endpoint_);
      if (front == nullptr || moved >= slice_bytes) {
        return Progress::blocked;  // The next poll finds a chunk that is left.
      }
      const std::size_t unread = std::min(front->unread_bytes, next_.rest_of_part());
      std::byte* const place = next_.part().find(next_.offset(), unread);
      const Frame* const chunk = chunks_.read(endpoint_, {place, place != nullptr ? unread : 0});
      if (chunk == nullptr) {
        return Progress::blocked;
      }
      moved += take_chunk(*chunk, place);
    }
    return Progress::done;
  }

 private:
  /// `place` is where the link may have put the data already. Returns the size of the data.
  std::size_t take_chunk(const Frame& chunk, const std::byte* place) {
    const Bytes data = ChunkStream::data_of(endpoint_, chunk);
    if (!is_withdrawn_) {
      expect(data.size() <= next_.rest_of_part(), "a chunk runs past the end of its part");
      if (data.data() != place) {
        next_.part().write(next_.offset(), data);
      }
      is_withdrawn_ = !ChunkStream::was_valid(endpoint_, chunk);
    }
    if (!is_withdrawn_) {
      next_.advance(data.size());
    }
    ChunkStream::pop(endpoint_, chunk);
    return data.size();
  }

  message::StartReceive request_;
  Endpoint& endpoint_;
  PartCursor next_;
  bool is_withdrawn_ = false;  ///< The sender has ended a zero-copy chunk while it was being read.
  ChunkStream chunks_;
};

/// Reads buffers, of which some are on a GPU, chunk by chunk.
class StagedRead : public Transfer {
 public:
  [[nodiscard]] const Staging* staging() const noexcept final { return &staging_; }

 protected:
  StagedRead(std::shared_ptr<Operation> operation, std::span<const ConstBuffer> parts,
             std::size_t chunk_bytes, Heap* heap)
      : operation_(std::move(operation)),
        staging_(*operation_, heap),
        next_(parts),
        chunk_bytes_(chunk_bytes) {}

  [[nodiscard]] Operation& operation() const noexcept { return *operation_; }

  /// Passes the downloaded chunks to `take`, until that returns false. Returns whether it has taken
  /// all.
  bool read(const Staging::Destination& destination, const Staging::Send& take) {
    if (!staging_.update()) {
      return false;
    }
    staging_.send_downloads(take);
    while (!next_.at_end() && staging_.can_download() && staging_.is_below_ipc_limit()) {
      const std::size_t bytes = std::min(chunk_bytes_, next_.rest_of_part());
      if (!staging_.download(next_.is_on_gpu() ? staging_.processor() : Processor(), next_.part(),
                             next_.offset(), bytes, destination)) {
        break;
      }
      next_.advance(bytes);
    }
    return next_.at_end() && staging_.finish() && staging_.has_sent_all();
  }

 private:
  std::shared_ptr<Operation> operation_;
  Staging staging_;
  PartCursor next_;
  std::size_t chunk_bytes_;
};

class StagedSend final : public StagedRead {
 public:
  StagedSend(const message::StartSend& request, Endpoint& endpoint, std::size_t chunk_bytes,
             Heap* heap)
      : StagedRead(request.send, request.send->parts, chunk_bytes, heap),
        endpoint_(endpoint),
        destination_{.on_same_gpu = request.is_to_same_gpu ? &endpoint : nullptr},
        chunks_(/*is_collective=*/false, request.stream, request.id) {}

  Progress advance() override {
    read(destination_, [this](const Staging::Destination&, Bytes body, bool is_cuda_ipc) {
      return chunks_.send(endpoint_, 0, body, /*is_stable=*/true, is_cuda_ipc);
    });
    return Progress::blocked;
  }

 private:
  Endpoint& endpoint_;
  Staging::Destination destination_;
  ChunkStream chunks_;
};

class Download final : public StagedRead {
 public:
  explicit Download(message::StartDownload request)
      : StagedRead(std::move(request.operation), request.parts, max_body_bytes, nullptr) {}

  Progress advance() override {
    const bool is_done = read({}, [this](const Staging::Destination&, Bytes data, bool) {
      append(operation().gpu->downloaded, data);
      return true;
    });
    return is_done ? Progress::done : Progress::blocked;
  }
};

/// Uploads a message to a GPU. The sender sees no difference from a receive on the host.
class StagedReceive final : public Transfer {
 public:
  StagedReceive(message::StartReceive request, Endpoint& endpoint)
      : request_(std::move(request)),
        endpoint_(endpoint),
        staging_(*request_.receive, nullptr),
        memory_(request_.parts.front()),
        chunks_(/*is_collective=*/false, request_.id, request_.id) {
    // A message that has been requeued is eager, whatever its size.
    for (Bytes rest = request_.eager_data.value_or(Bytes()); !rest.empty();) {
      const Bytes chunk = take_bytes(rest, std::min(rest.size(), max_body_bytes));
      early_.push_back({{chunk.begin(), chunk.end()}, false});
      arrived_ += chunk.size();
    }
  }

  [[nodiscard]] const Staging* staging() const noexcept override { return &staging_; }

  Progress advance() override {
    const bool has_begun = staging_.update();
    while (has_begun && !early_.empty() && staging_.can_upload() &&
           upload(early_.front().body, early_.front().is_cuda_ipc)) {
      early_.pop_front();
    }
    // A chunk may stay on its link while the GPU copies, but not while the program's stream runs.
    for (std::size_t taken = 0; taken < slice_bytes / max_body_bytes; ++taken) {
      const bool uploads_directly = has_begun && early_.empty();
      if ((uploads_directly && !staging_.can_upload()) || !take_chunk(uploads_directly)) {
        break;
      }
    }
    const bool is_whole = has_begun && !is_withdrawn_ && uploaded_ == memory_.size();
    return is_whole && staging_.finish() ? Progress::done : Progress::blocked;
  }

 private:
  struct EarlyChunk {
    std::vector<std::byte> body;
    bool is_cuda_ipc;
  };

  /// Returns whether there was a chunk.
  bool take_chunk(bool uploads_directly) {
    const Frame* const chunk = chunks_.peek(endpoint_) != nullptr ? endpoint_.read_body() : nullptr;
    if (chunk == nullptr) {
      return false;
    }
    if (!is_withdrawn_) {
      const Bytes body = ChunkStream::data_of(endpoint_, *chunk);
      Bytes rest = body;
      const std::size_t bytes = is_cuda_ipc(*chunk) ? take<Loan>(rest).bytes : body.size();
      expect(bytes > 0 && bytes <= memory_.size() - arrived_,
             "a chunk runs past the end of its part");
      if (!uploads_directly || !upload(body, is_cuda_ipc(*chunk))) {
        early_.push_back({{body.begin(), body.end()}, is_cuda_ipc(*chunk)});
      }
      arrived_ += bytes;
      is_withdrawn_ = !ChunkStream::was_valid(endpoint_, *chunk);
    }
    ChunkStream::pop(endpoint_, *chunk);
    return true;
  }

  /// Returns false if there is no memory for the chunk yet.
  bool upload(Bytes body, bool is_cuda_ipc) {
    const auto data = staging_.upload(endpoint_, body, is_cuda_ipc);
    if (data) {
      staging_.processor().write(memory_, uploaded_, *data);
      staging_.mark();
      uploaded_ += data->size();
    }
    return data.has_value();
  }

  message::StartReceive request_;
  Endpoint& endpoint_;
  Staging staging_;
  Region memory_;
  ChunkStream chunks_;
  std::size_t arrived_ = 0;
  std::size_t uploaded_ = 0;
  /// Chunks that came before the GPU could take them. They are at most the one message.
  std::deque<EarlyChunk> early_;
  bool is_withdrawn_ = false;
};

}  // namespace

std::unique_ptr<Transfer> make_transfer(message::StartSend request, Endpoint& endpoint,
                                        std::size_t chunk_bytes, Heap* zero_copy_heap) {
  if (request.send->reads_gpu()) {
    return std::make_unique<StagedSend>(request, endpoint, chunk_bytes, zero_copy_heap);
  }
  return std::make_unique<HostSend>(std::move(request), endpoint, chunk_bytes, zero_copy_heap);
}

std::unique_ptr<Transfer> make_transfer(message::StartReceive request, Endpoint& endpoint) {
  if (request.receive->gpu && request.parts.front().count() > 0) {
    return std::make_unique<StagedReceive>(std::move(request), endpoint);
  }
  return std::make_unique<HostReceive>(std::move(request), endpoint);
}

std::unique_ptr<Transfer> make_transfer(message::StartDownload request) {
  return std::make_unique<Download>(std::move(request));
}

}  // namespace antiphon
