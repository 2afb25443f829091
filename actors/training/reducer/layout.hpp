#pragma once

#include <antiphon/gradient_reducer.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace antiphon {

/// A model's parameters, checked, and shared out among buckets.
///
/// Buckets are filled from the last parameter to the first, as a backward pass goes, each with one
/// type and device. They never change, so gradients and hook state stay where they are.
class Layout {
 public:
  /// Throws `ErrorCode::invalid_argument`.
  Layout(std::vector<Parameter> parameters, const ReducerOptions& options);

  [[nodiscard]] std::span<const Parameter> parameters() const noexcept { return parameters_; }
  /// The parameters of each bucket, in order.
  [[nodiscard]] std::span<const std::vector<std::size_t>> buckets() const noexcept {
    return buckets_;
  }
  [[nodiscard]] std::size_t bucket_of(std::size_t parameter) const noexcept {
    return bucket_of_[parameter];
  }

  /// `parameter 3 ("fc.bias")`
  [[nodiscard]] std::string title_of(std::size_t parameter) const;
  /// A line for each parameter. It stands in saved states, so it may change only with their
  /// version.
  [[nodiscard]] std::string description() const;

 private:
  void check(std::size_t index);
  void check_overlaps() const;
  void fill_buckets(const ReducerOptions& options);

  std::vector<Parameter> parameters_;
  std::vector<std::vector<std::size_t>> buckets_;
  std::vector<std::size_t> bucket_of_;
};

/// A buffer of the type, count and device of the gradient of `parameter`.
inline const Buffer& gradient_model(const Parameter& parameter) noexcept {
  return parameter.gradient ? *parameter.gradient : parameter.weights;
}

/// The first lines in which two descriptions differ. One that has ended gives "nothing more".
std::pair<std::string_view, std::string_view> first_difference(std::string_view a,
                                                               std::string_view b);

}  // namespace antiphon
