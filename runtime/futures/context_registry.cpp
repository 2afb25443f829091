#include <antiphon/detail/context_registry.hpp>

#include <utility>

namespace antiphon::detail {

void ContextEntry::release() noexcept {
  std::unique_lock lock(mutex_);
  if (ContextRegistry* const registry = std::exchange(registry_, nullptr)) {
    lock.unlock();
    destroy_objects();  // The entry is still listed, so `release_all` keeps the context alive.
    registry->remove(*this);
  }
}

bool ContextEntry::unregister() noexcept {
  const std::scoped_lock lock(mutex_);
  ContextRegistry* const registry = std::exchange(registry_, nullptr);
  if (registry != nullptr) {
    registry->remove(*this);
  }
  return registry != nullptr;
}

void ContextRegistry::add(std::shared_ptr<ContextEntry> entry) noexcept {
  const std::scoped_lock lock(mutex_);
  entry->registry_ = this;
  entries_.push_back(std::move(entry));
}

void ContextRegistry::remove(ContextEntry& entry) noexcept {
  const std::scoped_lock lock(mutex_);
  entries_.remove(entry);
}

void ContextRegistry::release_all() noexcept {
  std::unique_lock lock(mutex_);
  while (!entries_.empty()) {
    const auto first = entries_.front();
    lock.unlock();
    first->release();
    lock.lock();
  }
}

}  // namespace antiphon::detail
