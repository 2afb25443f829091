#include "runtime/system/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>

namespace antiphon {

namespace {

std::optional<ino_t> inode_of(int socket) noexcept {
  struct stat status{};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? std::optional(status.st_ino)
                                                                 : std::nullopt;
}

struct SharedMapping {
  std::size_t bytes = 0;
  void* copy = MAP_FAILED;  ///< Exists only during a `fork`.
};

/// The sockets and mappings that a forked child must not share with its parent.
struct ForkRegistry {
  std::mutex mutex;
  /// By descriptor. The inode shows whether that number still means the same socket.
  std::map<int, ino_t> sockets;
  std::map<void*, SharedMapping> mappings;  ///< By address.
};

ForkRegistry& fork_registry();

// The parent makes the copies, since it may change the memory as soon as `fork` has returned.
void before_fork() noexcept {
  fork_registry().mutex.lock();
  for (auto& [address, mapping] : fork_registry().mappings) {
    mapping.copy =
        mmap(nullptr, mapping.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping.copy != MAP_FAILED) {
      std::memcpy(mapping.copy, address, mapping.bytes);
    }
  }
}

void after_fork_in_parent() noexcept {
  for (const auto& [address, mapping] : fork_registry().mappings) {
    if (mapping.copy != MAP_FAILED) {
      munmap(mapping.copy, mapping.bytes);
    }
  }
  fork_registry().mutex.unlock();
}

// Takes no lock that another thread of the parent may have held. glibc resets malloc's locks.
void after_fork_in_child() noexcept {
  ForkGuard::forks.fetch_add(1);
  // A dummy socket keeps each descriptor number in use, since its owner may still close it.
  const int dummy = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  for (const auto& [descriptor, inode] : fork_registry().sockets) {
    if (inode_of(descriptor) == inode && dup3(dummy, descriptor, O_CLOEXEC) < 0) {
      close(descriptor);
    }
  }
  close(dummy);
  for (const auto& [address, mapping] : fork_registry().mappings) {
    if (mapping.copy == MAP_FAILED ||
        mremap(mapping.copy, mapping.bytes, mapping.bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
               address) == MAP_FAILED) {
      mprotect(address, mapping.bytes, PROT_READ);  // At least the parent's memory is safe.
    }
  }
  fork_registry().mappings.clear();
  fork_registry().mutex.unlock();
}

/// Never destroyed, since a process may fork while it exits.
ForkRegistry& fork_registry() {
  static ForkRegistry& instance = *[] {
    auto* const made = new ForkRegistry;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return made;
  }();
  return instance;
}

}  // namespace

ForkGuard::ForkGuard() { fork_registry(); }

void close_on_fork(int socket) {
  if (const auto inode = inode_of(socket)) {
    const std::scoped_lock lock(fork_registry().mutex);
    fork_registry().sockets[socket] = *inode;
  }
}

void copy_on_fork(void* mapping, std::size_t bytes) {
  const std::scoped_lock lock(fork_registry().mutex);
  fork_registry().mappings[mapping] = {bytes};
}

void stop_copy_on_fork(void* mapping) noexcept {
  const std::scoped_lock lock(fork_registry().mutex);
  fork_registry().mappings.erase(mapping);
}

}  // namespace antiphon
