#pragma once

#include <new>

namespace antiphon {

/// Sets aside some address space, unless that has been done, for reporting that there is no more.
void keep_memory_in_reserve() noexcept;
/// Gives up the reserve, or if that has been done, waits a moment for others to free something.
void make_memory_available() noexcept;

/// Calls `step` until it does not run out of memory. It is for the small allocations by which a
/// future is completed or a failure reported, whose own failure could be told to nobody. `step`
/// must have no effect when it throws.
template <class Step>
auto insist(Step step) {
  while (true) {
    try {
      return step();
    } catch (const std::bad_alloc&) {
      make_memory_available();
    }
  }
}

}  // namespace antiphon
