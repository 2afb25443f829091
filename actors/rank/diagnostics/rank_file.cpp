#include "actors/rank/diagnostics/rank_file.hpp"

#include <fmt/format.h>

#include <fcntl.h>

#include <cerrno>
#include <filesystem>

namespace antiphon {

RankFile RankFile::create(const std::string& directory, std::string_view prefix, int rank,
                          std::string_view setting) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) {
    errno = error.value();
    throw_system_error(fmt::format("make the folder {} ({})", directory, setting));
  }
  for (int serial = 0;; ++serial) {
    std::string path = fmt::format("{}/{}-{}-{}.json", directory, prefix, rank, serial);
    Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file) {
      return {std::move(path), std::move(file)};
    }
    if (errno != EEXIST) {
      throw_system_error(fmt::format("create {} ({})", path, setting));
    }
  }
}

}  // namespace antiphon
