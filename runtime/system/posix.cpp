#include "runtime/system/posix.hpp"

#include <fmt/format.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <system_error>

namespace antiphon {

void throw_system_error(std::string_view action, int number) {
  const std::string reason =
      fmt::format("could not {}: {}", action, std::system_category().message(number));
  if (number == EMFILE || number == ENFILE || number == ETOOMANYREFS) {
    throw OutOfDescriptors(ErrorCode::resource_exhausted, "", reason);
  }
  const bool exhausted = number == ENOMEM || number == ENOSPC || number == EFBIG;
  throw Error(exhausted ? ErrorCode::resource_exhausted : ErrorCode::system, "", reason);
}

std::size_t page_bytes() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

void check_file_size_limit(std::size_t bytes) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    throw_system_error("make shared memory within `ulimit -f`", EFBIG);
  }
}

Descriptor::~Descriptor() {
  if (handle_ >= 0) {
    ::close(handle_);
  }
}

Descriptor Descriptor::memory_file(const char* label, std::size_t bytes) {
  check_file_size_limit(bytes);
  Descriptor file(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    throw_system_error("make shared memory");
  }
  return file;
}

Mapping::Mapping(const Descriptor& file, std::size_t offset, std::size_t bytes, Access access)
    : data_(mmap(nullptr, bytes, access == Access::write ? PROT_READ | PROT_WRITE : PROT_READ,
                 MAP_SHARED, file.get(), static_cast<off_t>(offset))),
      size_(bytes) {
  if (data_ == MAP_FAILED) {
    throw_system_error(fmt::format("map {} bytes of shared memory", bytes));
  }
}

Mapping::~Mapping() {
  if (data_ != nullptr) {
    munmap(data_, size_);
  }
}

void Mapping::grow(std::size_t bytes) {
  void* moved = mremap(data_, size_, bytes, MREMAP_MAYMOVE);
  if (moved == MAP_FAILED) {
    throw_system_error(fmt::format("map {} bytes of a peer's shared memory", bytes));
  }
  data_ = moved;
  size_ = bytes;
}

}  // namespace antiphon
