#include "tests/support/process.hpp"

#include <malloc.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

// The sanitizers have an allocator of their own.
extern "C" [[gnu::weak]] std::size_t
__sanitizer_get_current_allocated_bytes();  // NOLINT(*-reserved-identifier, *-identifier-naming)

namespace test {

std::size_t library_threads() {
  constexpr unsigned exiting = 4;  // PF_EXITING: a joined thread can stay listed for a moment.
  std::size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream stat(task.path() / "stat");
    std::string name;
    std::string skipped;
    unsigned flags = exiting;
    stat >> skipped >> name >> skipped >> skipped >> skipped >> skipped >> skipped >> skipped >>
        flags;
    count += name.starts_with("(antiphon-") && (flags & exiting) == 0 ? 1U : 0U;
  }
  return count;
}

std::size_t open_descriptors() {
  return static_cast<std::size_t>(
      std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd")));
}

std::size_t heap_bytes() {
  if (&__sanitizer_get_current_allocated_bytes != nullptr) {
    return __sanitizer_get_current_allocated_bytes();
  }
  const auto usage = mallinfo2();
  return usage.uordblks + usage.hblkhd;
}

std::size_t proc_memory_bytes(const std::string& file, const std::string& name) {
  std::ifstream figures(file);
  for (std::string word; figures >> word;) {
    if (std::size_t kibibytes = 0; word == name + ':' && figures >> kibibytes) {
      return kibibytes * 1024;
    }
  }
  throw std::runtime_error(file + " has no " + name);
}

// NOLINTBEGIN(concurrency-mt-unsafe): the tests that use these have no other thread running
bool is_cma_allowed() {
  char byte = 0;
  const iovec place{&byte, 1};
  return process_vm_readv(getpid(), &place, 1, &place, 1, 0) == 1;
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  setenv(name, value, 1);
}
ScopedVariable::~ScopedVariable() { unsetenv(name_); }
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace test
