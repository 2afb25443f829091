#include "actors/chunks/staging.hpp"

#include "runtime/futures/completion_pool.hpp"

#include <algorithm>
#include <deque>

namespace antiphon {
namespace {

constexpr std::size_t max_staged_chunks = 8;
constexpr std::size_t max_message_loans = 32;

/// A chunk that the GPU writes or reads. Its data is in `memory` or in `loan`, unless it is empty.
struct StagedChunk {
  std::optional<Pinned> memory;
  std::optional<Loan> loan;
  std::uint64_t marker = 0;  ///< The GPU uses the data until it has reached so many markers.

  // For a download.
  Staging::Destination destination;
  // For an upload of a loan.
  CudaIpcLink* lender = nullptr;
  std::shared_ptr<IpcMapping> mapping;
};

}  // namespace

/// The memory that the GPU may still be using after `close`. A completion thread waits for that.
struct Staging::Buffers final : detail::PoolTask {
  explicit Buffers(std::shared_ptr<DeferredStream> user) noexcept : stream(std::move(user)) {}

  void run() noexcept override {
    stream->close();
    downloads.clear();
    uploads.clear();
    guard.reset();
  }

  std::shared_ptr<DeferredStream> stream;
  std::optional<CompletionGuard> guard;
  std::deque<StagedChunk> downloads;
  std::deque<StagedChunk> uploads;
};

Staging::Staging(Operation& operation, Heap* heap)
    : operation_(operation),
      heap_(heap),
      stream_(std::make_shared<DeferredStream>(operation.gpu->gpu())),
      processor_(*stream_),
      buffers_(std::make_shared<Buffers>(stream_)) {}

Staging::~Staging() { close(); }

// The GPU may still be writing the buffer of a receive whose earlier message was broken off.
bool Staging::can_begin() const noexcept {
  return operation_.gpu->are_inputs_ready() && !operation_.future_completion().is_guarded();
}

bool Staging::update() {
  has_begun_ = has_begun_ || can_begin();
  reached_ = stream_->markers_reached();
  release_uploads();
  loans_.remove_if([](const OutgoingLoan& each) { return each.link->is_returned(each.slot.loan); });
  return has_begun_ && !withdrawn_by_;
}

// This comes before anything is sent on, since that may have been computed from a withdrawn loan.
void Staging::release_uploads() {
  for (auto& uploads = buffers_->uploads; !uploads.empty() && uploads.front().marker <= reached_;
       uploads.pop_front()) {
    if (const StagedChunk& chunk = uploads.front();
        chunk.loan && !chunk.lender->give_back(*chunk.loan)) {
      withdrawn_by_ = chunk.lender->peer();
    }
  }
}

bool Staging::is_waiting() const noexcept {
  return !has_begun_ || reached_ < stream_->markers_queued() || !loans_.empty();
}

bool Staging::has_news() const noexcept try {
  const auto is_returned = [](const OutgoingLoan& each) {
    return each.link->is_returned(each.slot.loan);
  };
  return !is_waiting() || (!has_begun_ && can_begin()) || stream_->markers_reached() > reached_ ||
         std::ranges::any_of(loans_, is_returned);
} catch (const std::exception&) {
  return true;  // `update` will meet the same error.
}

bool Staging::needs(PeerId peer) const noexcept {
  return withdrawn_by_ == peer || std::ranges::any_of(loans_, [peer](const OutgoingLoan& each) {
           return each.link->peer() == peer;
         });
}

bool Staging::can_download() const noexcept {
  return buffers_->downloads.size() < max_staged_chunks;
}

bool Staging::is_below_ipc_limit() const noexcept { return loans_.size() < max_message_loans; }

bool Staging::download(const Processor& source, const Region& region, std::size_t offset,
                       std::size_t bytes, const Destination& destination) {
  StagedChunk chunk;
  chunk.destination = destination;
  if (bytes > 0) {
    CudaIpcLink* const link =
        destination.on_same_gpu != nullptr && heap_ != nullptr && source.gpu() != nullptr
            ? &CudaIpcLink::of(*destination.on_same_gpu)
            : nullptr;
    MutableBytes copy;
    if (auto slot =
            link != nullptr ? link->try_lend(stream_->gpu(), *heap_, bytes) : std::nullopt) {
      copy = {slot->slot.get(), bytes};
      chunk.loan = slot->loan;
      loans_.push_back({link, std::move(*slot)});
    } else if (chunk.memory = stream_->try_pinned(bytes); chunk.memory) {
      copy = chunk.memory->bytes();
    } else {
      return false;
    }
    source.read(region, offset, copy);
    chunk.marker = stream_->mark();
  }
  buffers_->downloads.push_back(std::move(chunk));
  return true;
}

bool Staging::send_downloads(const Send& send) {
  auto& downloads = buffers_->downloads;
  const std::size_t before = downloads.size();
  for (; !downloads.empty() && downloads.front().marker <= reached_; downloads.pop_front()) {
    const StagedChunk& chunk = downloads.front();
    const Bytes body = chunk.loan     ? object_bytes(*chunk.loan)
                       : chunk.memory ? chunk.memory->bytes()
                                      : Bytes();
    if (!send(chunk.destination, body, chunk.loan.has_value())) {
      break;
    }
  }
  return downloads.size() < before;
}

bool Staging::has_sent_all() const noexcept {
  return buffers_->downloads.empty() && loans_.empty();
}

bool Staging::can_upload() const noexcept { return buffers_->uploads.size() < max_staged_chunks; }

std::optional<Bytes> Staging::upload(Endpoint& source, Bytes body, bool is_cuda_ipc) {
  StagedChunk chunk;
  Bytes data;
  if (is_cuda_ipc) {
    chunk.lender = &CudaIpcLink::of(source);
    data = chunk.lender->borrow(chunk.loan.emplace(take<Loan>(body)));
    chunk.mapping = chunk.lender->mapping();
  } else if (chunk.memory = stream_->try_pinned(body.size()); chunk.memory) {
    copy_bytes(chunk.memory->bytes().data(), body);
    data = chunk.memory->bytes();
  } else {
    return std::nullopt;
  }
  if (source.cuda_ipc) {
    source.cuda_ipc->accept_offer(stream_->gpu());
  }
  chunk.marker = stream_->markers_queued() + 1;
  buffers_->uploads.push_back(std::move(chunk));
  return data;
}

bool Staging::finish() {
  if (!last_marker_) {
    stream_->free_all();
    last_marker_ = stream_->mark();
  }
  return is_done();
}

// A slot can be reused at once: its next copy follows this operation's in the staging stream.
void Staging::close() noexcept {
  loans_.clear();
  if (buffers_ && !is_done()) {
    stream_->cancel();
    if (has_begun_) {
      buffers_->guard.emplace(operation_.future_completion());
    }
    CompletionPool::of(operation_.state->host()).submit(std::move(buffers_));
  }
  buffers_.reset();
}

}  // namespace antiphon
