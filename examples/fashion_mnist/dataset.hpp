#pragma once

#include <Eigen/Core>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

/// Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
namespace fashion_mnist {

inline constexpr int side = 28;
inline constexpr int pixels = side * side;
inline constexpr int classes = 10;

struct Batch {
  Eigen::MatrixXf images;  ///< One image in each column, with about zero mean and unit variance.
  std::vector<int> labels;
};

class Dataset {
 public:
  Dataset() = default;
  /// Reads the IDX files of `part`, "train" or "t10k", gzipped or not. Throws `std::runtime_error`.
  Dataset(const std::filesystem::path& directory, std::string_view part);

  [[nodiscard]] std::size_t size() const noexcept { return labels_.size(); }
  [[nodiscard]] Batch batch(std::span<const std::size_t> indices) const;

 private:
  std::vector<std::uint8_t> images_;
  std::vector<std::uint8_t> labels_;
};

}  // namespace fashion_mnist
