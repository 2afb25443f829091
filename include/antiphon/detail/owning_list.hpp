#pragma once

#include <memory>
#include <utility>

namespace antiphon::detail {

template <class T>
class OwningList;

/// The base class of a `T` that can be in one `OwningList<T>` at a time.
template <class T>
class ListNode {
 public:
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;

 private:
  friend T;
  friend OwningList<T>;
  ListNode() = default;

  T* previous_ = nullptr;
  T* next_ = nullptr;
  std::shared_ptr<T> self_;  ///< The list's reference to the element. Null outside a list.
};

/// A doubly linked list that keeps its elements alive, and never allocates. Not thread-safe.
template <class T>
class OwningList {
 public:
  OwningList() = default;
  OwningList(OwningList&& other) noexcept
      : first_(std::exchange(other.first_, nullptr)), last_(std::exchange(other.last_, nullptr)) {}
  ~OwningList() {
    while (!empty()) {
      pop_front();
    }
  }

  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }
  /// The list must not be empty.
  [[nodiscard]] const std::shared_ptr<T>& front() const noexcept { return node(*first_).self_; }
  /// Null if the list is empty.
  [[nodiscard]] T* last() const noexcept { return last_; }
  /// The element of a list that has exactly one, or else null.
  [[nodiscard]] T* only_element() const noexcept { return first_ == last_ ? first_ : nullptr; }

  /// The first element for which `predicate` is true, or null.
  template <class Predicate>
  [[nodiscard]] T* find_if(Predicate predicate) const {
    T* element = first_;
    while (element != nullptr && !predicate(*element)) {
      element = node(*element).next_;
    }
    return element;
  }

  void push_back(std::shared_ptr<T> element) noexcept {
    T* const added = element.get();
    node(*added).self_ = std::move(element);
    node(*added).previous_ = last_;
    node(*added).next_ = nullptr;
    (last_ != nullptr ? node(*last_).next_ : first_) = added;
    last_ = added;
  }

  /// Returns the list's reference to `element`, or null if `element` is in no list.
  std::shared_ptr<T> remove(T& element) noexcept {
    ListNode<T>& removed = node(element);
    if (removed.self_) {
      (removed.previous_ != nullptr ? node(*removed.previous_).next_ : first_) = removed.next_;
      (removed.next_ != nullptr ? node(*removed.next_).previous_ : last_) = removed.previous_;
    }
    return std::move(removed.self_);
  }

  /// Returns null if the list is empty.
  std::shared_ptr<T> pop_front() noexcept { return empty() ? nullptr : remove(*first_); }

 private:
  static ListNode<T>& node(T& element) noexcept { return element; }

  T* first_ = nullptr;
  T* last_ = nullptr;
};

/// A `shared_ptr` that does not own `object`. The caller keeps `object` alive.
template <class T>
std::shared_ptr<T> unowned(T& object) noexcept {
  return {std::shared_ptr<void>(), &object};
}

}  // namespace antiphon::detail
