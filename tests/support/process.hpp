#pragma once

#include <cstddef>
#include <string>

/// Measurements of this process, from the kernel and the allocator.
namespace test {

/// The threads that the library started and that have not begun to exit.
std::size_t library_threads();
std::size_t open_descriptors();
/// The bytes that are allocated from `malloc` and not yet freed.
std::size_t heap_bytes();
/// A field of /proc/self/status or /proc/meminfo, such as "VmHWM", in bytes.
std::size_t proc_memory_bytes(const std::string& file, const std::string& name);
/// Whether the kernel allows `process_vm_readv`, which containers often deny.
bool is_cma_allowed();

/// Sets an environment variable, and unsets it when destroyed.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
};

}  // namespace test
