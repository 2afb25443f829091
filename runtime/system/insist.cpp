#include "runtime/system/insist.hpp"

#include "runtime/kernels/bytes.hpp"

#include <sys/mman.h>

#include <atomic>
#include <thread>

namespace antiphon {

namespace {

/// It is never touched, so it takes no physical memory.
constexpr std::size_t reserve_bytes = 16 * mebibyte;

std::atomic<void*> reserve = nullptr;

}  // namespace

void keep_memory_in_reserve() noexcept {
  if (reserve.load() != nullptr) {
    return;
  }
  void* const made =
      mmap(nullptr, reserve_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (void* none = nullptr; made != MAP_FAILED && !reserve.compare_exchange_strong(none, made)) {
    munmap(made, reserve_bytes);
  }
}

void make_memory_available() noexcept {
  if (void* const kept = reserve.exchange(nullptr)) {
    munmap(kept, reserve_bytes);
  } else {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace antiphon
