#include "actors/gpu/staging.hpp"

#include "actors/custody.hpp"
#include "runtime/futures/completion_pool.hpp"
#include "runtime/futures/host.hpp"
#include "runtime/system/insist.hpp"

namespace antiphon {

/// What a GPU may still be using after its job has ended.
struct Staging::Remains {
  explicit Remains(std::shared_ptr<Operation> operation) : custody(std::move(operation)) {}

  std::deque<Slot> downloads;
  std::deque<Slot> uploads;
  Custody custody;  // Last, since the others may run out of memory.
};

Staging::Staging(std::shared_ptr<Operation> operation)
    : operation_(std::move(operation)),
      gpu_(operation_->gpu->gpu()),
      processor_(gpu_, gpu_.staging_stream()) {}

// A receive may be in custody for an earlier message, which broke off.
bool Staging::can_begin() const noexcept {
  return operation_->gpu->is_reached() && !Custody::holds(*operation_);
}

bool Staging::catch_up() {
  has_begun_ = has_begun_ || can_begin();
  for (; !marks_.empty() && marks_.front().has_happened(); ++passed_) {
    marks_.pop_front();
  }
  while (!uploads_.empty() && uploads_.front().mark <= passed_) {
    uploads_.pop_front();
  }
  return has_begun_;
}

bool Staging::has_news() const noexcept try {
  return has_begun_ ? marks_.empty() || marks_.front().has_happened() : can_begin();
} catch (const std::exception&) {
  return true;  // The job will meet it too.
}

void Staging::download(const Processor& source, const Region& region, std::size_t offset,
                       std::size_t bytes, Address address) {
  Slot& slot = downloads_.emplace_back();
  slot.address = address;
  if (bytes > 0) {
    source.read(region, offset, slot.memory.emplace(gpu_, bytes).bytes());
    mark();
    slot.mark = marks_made();
  }
}

Bytes Staging::pin(Bytes data) {
  Slot& slot = uploads_.emplace_back();
  slot.mark = marks_made() + 1;
  copy_bytes(slot.memory.emplace(gpu_, data.size()).bytes().data(), data);
  return slot.bytes();
}

void Staging::mark() { marks_.emplace_back(gpu_, processor_.stream()); }

bool Staging::finish() {
  if (!last_mark_) {
    mark();
    last_mark_ = marks_made();
  }
  return *last_mark_ <= passed_;
}

void Staging::let_go() noexcept {
  const auto operation = std::exchange(operation_, nullptr);
  if (!operation || !has_begun_ || (last_mark_ && *last_mark_ <= passed_)) {
    return;
  }
  // A plain pointer, so that this thread, which holds the loop, cannot be the last to let go of it.
  Remains* const remains = insist([&] { return std::make_unique<Remains>(operation); }).release();
  remains->downloads.swap(downloads_);
  remains->uploads.swap(uploads_);
  CompletionPool::of(operation->state->host()).submit([remains, processor = processor_] {
    const std::unique_ptr<Remains> owned(remains);
    wait_for_work(*processor.gpu(), processor.stream());
  });
}

}  // namespace antiphon
