#include "bench/cuda/plain_nccl.hpp"

#include <fmt/format.h>

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>

namespace bench::cuda {

PlainNccl::PlainNccl(const antiphon::Group& world, antiphon::Gpu& gpu) : current_(gpu) {
  nccl::Result (*const get_unique_id)(nccl::UniqueId*) = find("ncclGetUniqueId");
  nccl::Result (*const init_rank)(nccl::Handle*, int, nccl::UniqueId, int) =
      find("ncclCommInitRank");
  nccl::UniqueId id{};
  if (world.rank() == 0) {
    check(get_unique_id(&id));
  }
  world.broadcast(id, 0).get();

  check(init_rank(&handle_, world.size(), id, world.rank()));
}

PlainNccl::~PlainNccl() { abort_(handle_); }

PlainNccl::Symbol PlainNccl::find(const char* name) {
  static void* const library = [] {
    const char* const file = std::getenv("ANTIPHON_NCCL_LIBRARY");  // NOLINT(concurrency-mt-unsafe)
    const bool is_linked = file == nullptr && dlsym(RTLD_DEFAULT, "ncclGetVersion") != nullptr;
    return dlopen(is_linked ? nullptr : file != nullptr ? file : "libnccl.so.2", RTLD_NOW);
  }();
  void* const address = dlsym(library, name);
  return address != nullptr ? Symbol{address}
                            : throw std::runtime_error(fmt::format("NCCL has no {}", name));
}

void PlainNccl::check(nccl::Result result) {
  if (result != nccl::Result::success) {
    throw std::runtime_error(
        fmt::format("NCCL failed with {}; NCCL_DEBUG=WARN says why", static_cast<int>(result)));
  }
}

}  // namespace bench::cuda
