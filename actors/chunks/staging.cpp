#include "actors/chunks/staging.hpp"

#include "runtime/futures/completion_pool.hpp"

namespace antiphon {
namespace {

constexpr std::size_t max_staged_chunks = 8;

struct StagedChunk {
  [[nodiscard]] MutableBytes bytes() const noexcept {
    return memory ? memory->bytes() : MutableBytes();
  }

  std::optional<Pinned> memory;
  std::uint64_t event = 0;  ///< The GPU uses the memory until so many events have completed.
  Staging::Destination destination;
};

}  // namespace

/// The memory that the GPU may still be using after `close`. A completion thread waits for that.
struct Staging::Buffers final : detail::PoolTask {
  explicit Buffers(const Processor& user) noexcept : processor(user) {}

  void run() noexcept override {
    wait_for_work(*processor.gpu(), processor.stream());
    downloads.clear();
    uploads.clear();
    guard.reset();
  }

  Processor processor;
  std::optional<CompletionGuard> guard;
  std::deque<StagedChunk> downloads;
  std::deque<StagedChunk> uploads;
};

Staging::Staging(Operation& operation)
    : operation_(operation),
      gpu_(operation.gpu->gpu()),
      processor_(gpu_, gpu_.staging_stream()),
      buffers_(std::make_shared<Buffers>(processor_)) {}

Staging::~Staging() { close(); }

// The GPU may still be writing the buffer of a receive whose earlier message was broken off.
bool Staging::can_begin() const noexcept {
  return operation_.gpu->are_inputs_ready() && operation_.future_completion().holds == 1;
}

bool Staging::update() {
  has_begun_ = has_begun_ || can_begin();
  for (; !events_.empty() && events_.front().is_complete(); ++events_passed_) {
    events_.pop_front();
  }
  auto& uploads = buffers_->uploads;
  while (!uploads.empty() && uploads.front().event <= events_passed_) {
    uploads.pop_front();
  }
  return has_begun_;
}

bool Staging::has_news() const noexcept try {
  return has_begun_ ? events_.empty() || events_.front().is_complete() : can_begin();
} catch (const std::exception&) {
  return true;  // `update` will meet the same error.
}

bool Staging::can_download() const noexcept {
  return buffers_->downloads.size() < max_staged_chunks;
}

void Staging::download(const Processor& source, const Region& region, std::size_t offset,
                       std::size_t bytes, Destination destination) {
  StagedChunk& chunk = buffers_->downloads.emplace_back();
  chunk.destination = destination;
  if (bytes > 0) {
    source.read(region, offset, chunk.memory.emplace(gpu_, bytes).bytes());
    record_event();
    chunk.event = events_recorded();
  }
}

bool Staging::send_downloads(const std::function<bool(Destination, Bytes)>& send) {
  auto& downloads = buffers_->downloads;
  const std::size_t before = downloads.size();
  while (!downloads.empty() && downloads.front().event <= events_passed_ &&
         send(downloads.front().destination, downloads.front().bytes())) {
    downloads.pop_front();
  }
  return downloads.size() < before;
}

bool Staging::has_sent_all() const noexcept { return buffers_->downloads.empty(); }

bool Staging::can_upload() const noexcept { return buffers_->uploads.size() < max_staged_chunks; }

Bytes Staging::pin(Bytes data) {
  StagedChunk& chunk = buffers_->uploads.emplace_back();
  chunk.event = events_recorded() + 1;
  copy_bytes(chunk.memory.emplace(gpu_, data.size()).bytes().data(), data);
  return chunk.bytes();
}

void Staging::record_event() { events_.emplace_back(gpu_, processor_.stream()); }

bool Staging::finish() {
  if (!last_event_) {
    record_event();
    last_event_ = events_recorded();
  }
  return *last_event_ <= events_passed_;
}

void Staging::close() noexcept {
  if (!buffers_ || !has_begun_ || (last_event_ && *last_event_ <= events_passed_)) {
    buffers_.reset();
    return;
  }
  buffers_->guard.emplace(operation_.future_completion());
  CompletionPool::of(operation_.state->host()).submit(std::move(buffers_));
}

}  // namespace antiphon
