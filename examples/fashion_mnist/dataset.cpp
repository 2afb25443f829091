#include "dataset.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>

namespace fashion_mnist {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view problem) {
  throw std::runtime_error(fmt::format("{}: {}", path.string(), problem));
}

std::vector<std::uint8_t> read_gzipped(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    refuse(path, "cannot be opened; install dataset-fashion-mnist, or name its folder with --data");
  }
  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1U << 16U> block{};
  for (int count = 0; (count = gzread(file.get(), block.data(), block.size())) > 0;) {
    bytes.insert(bytes.end(), block.begin(), block.begin() + count);
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status != Z_OK) {
    refuse(path, "is damaged or cut short");
  }
  return bytes;
}

/// The items of an IDX file of bytes, whose header is a code and then each dimension, big-endian.
std::vector<std::uint8_t> read_idx(const std::filesystem::path& path, std::size_t dimensions,
                                   std::size_t item_bytes) {
  std::vector<std::uint8_t> bytes = read_gzipped(path);
  const std::size_t header = 4 * (1 + dimensions);
  const auto word = [&](std::size_t index) {
    std::size_t value = 0;
    for (const std::uint8_t byte : std::span(bytes).subspan(4 * index, 4)) {
      value = (value << 8U) | byte;
    }
    return value;
  };
  if (bytes.size() <= header || word(0) != 0x800 + dimensions ||
      bytes.size() != header + (word(1) * item_bytes)) {
    refuse(path, "is not an IDX file of the expected shape");
  }
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header));
  return bytes;
}

}  // namespace

Dataset::Dataset(const std::filesystem::path& directory, std::string_view part)
    : images_(read_idx(directory / fmt::format("{}-images-idx3-ubyte.gz", part), 3, pixels)),
      labels_(read_idx(directory / fmt::format("{}-labels-idx1-ubyte.gz", part), 1, 1)) {
  if (images_.size() != labels_.size() * pixels || std::ranges::max(labels_) >= classes) {
    refuse(directory, fmt::format("the {} labels do not fit the images", part));
  }
}

Batch Dataset::batch(std::span<const std::size_t> indices) const {
  constexpr float mean = 72.9F;
  constexpr float deviation = 90.0F;
  Batch batch{Eigen::MatrixXf(pixels, indices.size()), {}};
  for (Eigen::Index column = 0; const std::size_t index : indices) {
    const Eigen::Map<const Eigen::Array<std::uint8_t, pixels, 1>> image(&images_[index * pixels]);
    batch.images.col(column++) = (image.cast<float>() - mean) / deviation;
    batch.labels.push_back(labels_[index]);
  }
  return batch;
}

}  // namespace fashion_mnist
