#include "dataset.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace fashion_mnist {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view problem) {
  throw std::runtime_error(fmt::format("{}: {}", path.string(), problem));
}

/// Finds the file `name`, either gzipped as it is published, or unpacked.
std::filesystem::path find_file(const std::filesystem::path& directory, const std::string& name) {
  for (const std::filesystem::path& path : {directory / (name + ".gz"), directory / name}) {
    if (std::filesystem::is_regular_file(path)) {
      return path;
    }
  }
  refuse(directory, fmt::format("has no file {0}.gz or {0}; install dataset-fashion-mnist, or name "
                                "its folder with --data",
                                name));
}

/// zlib also reads files that are not compressed.
std::vector<std::uint8_t> read_bytes(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    refuse(path, "cannot be opened: " + std::generic_category().message(errno));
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

/// The items of an IDX file of bytes, each of the sizes `item_shape`. Its header has big-endian
/// words: a code, the number of items, and then those sizes.
std::vector<std::uint8_t> read_idx(const std::filesystem::path& path,
                                   const std::vector<std::size_t>& item_shape) {
  std::vector<std::uint8_t> bytes = read_bytes(path);
  const std::size_t dimensions = 1 + item_shape.size();
  const std::size_t header = 4 * (1 + dimensions);
  const auto word = [&](std::size_t index) {
    std::size_t value = 0;
    for (const std::uint8_t byte : std::span(bytes).subspan(4 * index, 4)) {
      value = (value << 8U) | byte;
    }
    return value;
  };
  if (bytes.size() < header || word(0) != 0x800 + dimensions) {
    refuse(path,
           fmt::format("is not an IDX file of unsigned bytes in {} dimension(s)", dimensions));
  }
  std::vector<std::size_t> shape;
  std::size_t item_bytes = 1;
  for (const std::size_t size : item_shape) {
    shape.push_back(word(2 + shape.size()));
    item_bytes *= size;
  }
  if (shape != item_shape) {
    refuse(path, fmt::format("has images of {}; expected {}", fmt::join(shape, " x "),
                             fmt::join(item_shape, " x ")));
  }
  if (word(1) == 0) {
    refuse(path, "has no items");
  }
  if (bytes.size() - header != word(1) * item_bytes) {
    refuse(path, fmt::format("has {} bytes of data, but its header announces {}",
                             bytes.size() - header, word(1) * item_bytes));
  }
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header));
  return bytes;
}

}  // namespace

Dataset::Dataset(const std::filesystem::path& directory, std::string_view part)
    : images_(
          read_idx(find_file(directory, fmt::format("{}-images-idx3-ubyte", part)), {side, side})) {
  const auto path = find_file(directory, fmt::format("{}-labels-idx1-ubyte", part));
  labels_ = read_idx(path, {});
  if (images_.size() != labels_.size() * pixels) {
    refuse(path,
           fmt::format("has {} labels for {} images", labels_.size(), images_.size() / pixels));
  }
  if (const int greatest = std::ranges::max(labels_); greatest >= classes) {
    refuse(path, fmt::format("has the label {}; expected 0 to {}", greatest, classes - 1));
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
