// Linked into the tests of ThreadSanitizer builds only, with the linker's `--wrap`.
//
// An exception's reference count is in libstdc++, which is not instrumented. So ThreadSanitizer
// does not see that the count orders one thread's use of an exception before its destruction on
// another thread, and reports a race. Here, each reference is dropped under a mutex, which shows
// that order. The mutex depends on the exception, so that unrelated threads stay unordered and
// their real races are still found.

#include <array>
#include <cstdint>
#include <cstring>
#include <exception>
#include <mutex>

namespace test {

void real_release(std::exception_ptr* pointer) noexcept
    asm("__real__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv");
void release_in_order(std::exception_ptr* pointer) noexcept
    asm("__wrap__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv");
void real_end_catch() asm("__real___cxa_end_catch");
void end_catch_in_order() asm("__wrap___cxa_end_catch");

void release_in_order(std::exception_ptr* pointer) noexcept {
  // Recursive, since an exception may hold another one.
  static std::array<std::recursive_mutex, 1021> mutexes;
  std::uintptr_t address = 0;
  static_assert(sizeof address == sizeof *pointer);
  std::memcpy(&address, static_cast<const void*>(pointer), sizeof address);
  const std::scoped_lock lock(mutexes[address % mutexes.size()]);
  real_release(pointer);
}

void end_catch_in_order() {
  // This reference outlives the handler's, and is dropped by `release_in_order`.
  const std::exception_ptr caught = std::current_exception();
  real_end_catch();
}

}  // namespace test
