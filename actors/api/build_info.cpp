#include <antiphon/build_info.hpp>

#include "actors/protocol/frames.hpp"

#include <asio/version.hpp>
#include <caf/config.hpp>
#include <fmt/format.h>
#include <hwy/targets.h>
#include <openssl/crypto.h>

#if ANTIPHON_WITH_MPI
#include "transport/mpi/library.hpp"
#endif

namespace antiphon {
namespace {

std::string mpi_version() {
#if ANTIPHON_WITH_MPI
  return mpi::library_name();
#else
  return "not built in";
#endif
}

}  // namespace

std::vector<std::pair<std::string, std::string>> build_info() {
  const auto targets = hwy::SupportedTargets() & HWY_TARGETS;
  return {
      {"version", ANTIPHON_VERSION},
      {"protocol", std::to_string(protocol_version)},
      {"transports", ANTIPHON_WITH_MPI ? "shm tcp mpi" : "shm tcp"},
      {"devices", ANTIPHON_WITH_CUDA ? "cpu cuda" : "cpu"},
      {"kernels", hwy::TargetName(targets & -targets)},  // The lowest bit is the best.
      {"MPI", mpi_version()},
      {"CAF", fmt::format("{}.{}.{}", CAF_MAJOR_VERSION, CAF_MINOR_VERSION, CAF_PATCH_VERSION)},
      {"Asio", fmt::format("{}.{}.{}", ASIO_VERSION / 100'000, ASIO_VERSION / 100 % 1000,
                           ASIO_VERSION % 100)},
      {"OpenSSL", OpenSSL_version(OPENSSL_VERSION_STRING)},
  };
}

}  // namespace antiphon
