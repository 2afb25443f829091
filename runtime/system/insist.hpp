#pragma once

#include <chrono>
#include <new>
#include <thread>

namespace antiphon {

/// Calls `step` until it does not run out of memory. `step` must have no effect when it throws.
template <class Step>
auto insist(Step step) {
  while (true) {
    try {
      return step();
    } catch (const std::bad_alloc&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

}  // namespace antiphon
