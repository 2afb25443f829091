// An all-reduce with NCCL alone, between the two processes of `ranks.sh --apart 2`. If it fails,
// the cause is in the machine or in NCCL, and not in Antiphon.
//
//     plain_nccl FILE      rank 0 passes NCCL's unique id in FILE, which must not exist

#include "tests/gpu/device_api.hpp"
#include "transport/nccl/library.hpp"

#include <fmt/format.h>

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

namespace {

namespace device_api = test::device_api;
namespace nccl = antiphon::nccl;

template <class... Arguments>
void call_nccl(const char* name, Arguments... arguments) {
  static void* const library =
      dlopen(dlsym(RTLD_DEFAULT, name) != nullptr ? nullptr : "libnccl.so.2", RTLD_NOW);
  if (library == nullptr) {
    throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe)
  }
  const auto result =
      reinterpret_cast<nccl::Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
  if (result != nccl::Result::success) {
    throw std::runtime_error(fmt::format("{} failed with {}", name, static_cast<int>(result)));
  }
}

nccl::UniqueId share_id(int rank, const std::filesystem::path& file) {
  nccl::UniqueId id{};
  auto* const bytes = reinterpret_cast<char*>(&id);
  if (rank == 0) {
    call_nccl("ncclGetUniqueId", &id);
    const std::string partial = file.string() + ".partial";
    std::ofstream(partial).write(bytes, sizeof id);
    std::filesystem::rename(partial, file);
  }
  while (!std::ifstream(file).read(bytes, sizeof id)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return id;
}

}  // namespace

int main(int argc, char** argv) try {
  const char* const rank_text = std::getenv("RANK");  // NOLINT(concurrency-mt-unsafe)
  if (argc != 2 || rank_text == nullptr) {
    throw std::runtime_error("usage: ranks.sh --apart 2 plain_nccl FILE");
  }
  const int rank = std::stoi(rank_text);
  device_api::use_gpu(rank % device_api::gpu_count());
  int version = 0;
  call_nccl("ncclGetVersion", &version);
  nccl::Handle communicator = nullptr;
  call_nccl("ncclCommInitRank", &communicator, 2, share_id(rank, argv[1]), rank);

  auto* const stream = device_api::make_stream();
  void* const on_gpu = device_api::allocate(sizeof(int));
  int* const value = new (device_api::allocate_pinned(sizeof(int))) int(rank + 1);
  device_api::copy(stream, on_gpu, value, sizeof(int));
  call_nccl("ncclAllReduce", on_gpu, on_gpu, std::size_t{1}, nccl::Type::i32, nccl::Op::sum,
            communicator, stream);
  device_api::copy(stream, value, on_gpu, sizeof(int));
  device_api::wait(stream);
  fmt::print("rank {}: with NCCL {}, 1 + 2 = {}\n", rank, version, *value);
  // An abort discards the data that NCCL has not yet sent to the other rank.
  std::ofstream(fmt::format("{}.done.{}", argv[1], rank)).close();
  while (!std::filesystem::exists(fmt::format("{}.done.{}", argv[1], 1 - rank))) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  call_nccl("ncclCommAbort", communicator);
  return *value == 3 ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "plain_nccl: {}\n", error.what());
  return 1;
}
