#include "transport/shm/cma.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace antiphon {

ProcessId ProcessId::of_this_process(const std::uint64_t& token) noexcept {
  return {getpid(), address_of(object_bytes(token)), token};
}

int read_process_memory(const ProcessId& process, std::uint64_t address, MutableBytes to) noexcept {
  const auto remote = [](std::uint64_t start, std::size_t bytes) {
    return iovec{reinterpret_cast<void*>(start), bytes};  // NOLINT(performance-no-int-to-ptr)
  };
  std::uint64_t token = ~process.token;
  const std::array targets{iovec{&token, sizeof token}, iovec{to.data(), to.size()}};
  const std::array sources{remote(process.token_address, sizeof token), remote(address, to.size())};
  const ssize_t copied = process_vm_readv(static_cast<pid_t>(process.pid), targets.data(),
                                          targets.size(), sources.data(), sources.size(), 0);
  if (copied < 0 && errno != EFAULT) {
    return errno;
  }
  if (token != process.token) {
    return ESRCH;
  }
  return static_cast<std::size_t>(copied) == sizeof token + to.size() ? 0 : EFAULT;
}

bool is_readable_by_cma(const ProcessId& own_process, Bytes bytes) noexcept {
  std::array<std::byte, 1> first{};
  return read_process_memory(own_process, address_of(bytes), first) == 0;
}

}  // namespace antiphon
