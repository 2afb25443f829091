#include <antiphon/build_info.hpp>

#include "actors/protocol/frames.hpp"

#include <asio/version.hpp>
#include <caf/config.hpp>
#include <fmt/core.h>
#include <hwy/targets.h>
#include <openssl/crypto.h>

#if ANTIPHON_WITH_MPI
#include <mpi.h>
#endif

#include <array>

namespace antiphon {
namespace {

std::string mpi_version() {
#if ANTIPHON_WITH_MPI
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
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
