#include "runtime/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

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

struct Withheld {
  std::mutex mutex;
  /// By descriptor. The inode shows whether that number still means the same socket.
  std::map<int, ino_t> sockets;
};

Withheld& withheld();

// It makes only calls that are safe in the child of a process with threads.
void let_go_in_child() noexcept {
  Birthplace::forks.fetch_add(1);
  // The numbers stay taken, since their owners may yet close them.
  const int dummy = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  for (const auto& [descriptor, inode] : withheld().sockets) {
    if (inode_of(descriptor) == inode && dup3(dummy, descriptor, O_CLOEXEC) < 0) {
      close(descriptor);
    }
  }
  close(dummy);
  withheld().mutex.unlock();
}

/// Never destroyed, since a process may fork while it exits.
Withheld& withheld() {
  static Withheld& instance = *[] {
    auto* const made = new Withheld;
    pthread_atfork([] { withheld().mutex.lock(); }, [] { withheld().mutex.unlock(); },
                   let_go_in_child);
    return made;
  }();
  return instance;
}

}  // namespace

Birthplace::Birthplace() { withheld(); }

void withhold_from_children(int socket) {
  if (const auto inode = inode_of(socket)) {
    const std::scoped_lock lock(withheld().mutex);
    withheld().sockets[socket] = *inode;
  }
}

}  // namespace antiphon
