#pragma once

#include <antiphon/detail/owning_list.hpp>
#include <antiphon/export.hpp>

#include <memory>
#include <mutex>

// Handlers, executors and work guards must not outlive their Asio execution context, but a future
// that refers to them may. These classes destroy them when the context shuts down.

namespace antiphon::detail {

class ContextRegistry;

/// Holds objects that belong to an execution context. Thread-safe. A caller of `release` or
/// `unregister` must hold a reference to the entry.
class ANTIPHON_API ContextEntry : public ListNode<ContextEntry> {
 public:
  virtual ~ContextEntry() = default;

  /// Calls `function` if the entry is still registered. The context lives until the call returns.
  template <class Function>
  void if_registered(const Function& function) {
    const std::scoped_lock lock(mutex_);
    if (registry_ != nullptr) {
      function();
    }
  }
  /// Destroys the objects and unregisters the entry, if it is still registered.
  void release() noexcept;

 protected:
  /// Unregisters the entry and leaves the objects to the caller. Returns false if it is too late.
  [[nodiscard]] bool unregister() noexcept;
  virtual void destroy_objects() noexcept = 0;

 private:
  friend ContextRegistry;

  std::recursive_mutex mutex_;  ///< Recursive, since some executors run a posted task inline.
  ContextRegistry* registry_ = nullptr;
};

/// The entries of one execution context.
class ANTIPHON_API ContextRegistry {
 public:
  void add(std::shared_ptr<ContextEntry> entry) noexcept;
  void release_all() noexcept;

 private:
  friend ContextEntry;

  void remove(ContextEntry& entry) noexcept;

  std::mutex mutex_;
  OwningList<ContextEntry> entries_;
};

}  // namespace antiphon::detail
