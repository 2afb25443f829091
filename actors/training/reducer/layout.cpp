#include "actors/training/reducer/layout.hpp"

#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

namespace antiphon {
namespace {

constexpr const char* create_operation = "GradientReducer::create";

[[noreturn]] void throw_bad_parameter(const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, create_operation, reason);
}

bool has_count(std::span<const std::size_t> shape, std::size_t count) noexcept {
  std::size_t product = 1;
  bool overflows = false;
  for (const std::size_t size : shape) {
    overflows = __builtin_mul_overflow(product, size, &product) || overflows;
  }
  return !overflows && product == count;
}

}  // namespace

BucketLayout::BucketLayout(std::vector<Parameter> parameters, const ReducerOptions& options)
    : parameters_(std::move(parameters)), bucket_of_(parameters_.size()) {
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    check(index);
  }
  check_overlaps();
  fill_buckets(options);
}

void BucketLayout::check(std::size_t index) {
  Parameter& parameter = parameters_[index];
  const std::size_t count = parameter.weights.count();
  check_floats(create_operation, label_of(index), parameter.weights);
  if (parameter.shape.empty()) {
    parameter.shape = {count};
  }
  if (!has_count(parameter.shape, count)) {
    throw_bad_parameter(fmt::format("{} has the shape [{}], but {} weights", label_of(index),
                                    fmt::join(parameter.shape, ", "), count));
  }
  if (parameter.gradient) {
    check_floats(create_operation, "the gradient of " + label_of(index), *parameter.gradient);
    if (parameter.gradient->count() != count) {
      throw_bad_parameter(fmt::format("{} has {} weights, but a gradient of {}", label_of(index),
                                      count, parameter.gradient->count()));
    }
  }
}

void BucketLayout::check_overlaps() const {
  std::vector<std::pair<Bytes, std::size_t>> extents;
  for (std::size_t index = 0; const Parameter& parameter : parameters_) {
    extents.emplace_back(bytes_of(parameter.weights), index);
    extents.emplace_back(bytes_of(parameter.gradient.value_or(Buffer())), index++);
  }
  std::erase_if(extents, [](const auto& extent) { return extent.first.empty(); });
  std::ranges::sort(extents, {}, [](const auto& extent) {
    return std::pair(address_of(extent.first), extent.second);
  });
  const auto first = std::ranges::adjacent_find(
      extents, [](const auto& a, const auto& b) { return overlap(a.first, b.first); });
  if (first != extents.end()) {
    throw_bad_parameter(fmt::format("the buffers of {} and {} overlap; list a shared tensor once",
                                    label_of(first->second), label_of(std::next(first)->second)));
  }
}

void BucketLayout::fill_buckets(const ReducerOptions& options) {
  struct OpenBucket {
    ElementType type;
    Device device;
    std::size_t bucket;
    std::size_t bytes = 0;
  };
  std::vector<OpenBucket> open;
  for (std::size_t index = parameters_.size(); index-- > 0;) {
    const Buffer& gradient = gradient_prototype(parameters_[index]);
    auto target = std::ranges::find_if(open, [&](const OpenBucket& each) {
      return each.type == gradient.type() && each.device == gradient.device();
    });
    if (target == open.end()) {
      target = open.insert(target, {gradient.type(), gradient.device(), buckets_.size()});
      buckets_.emplace_back();
    }
    buckets_[target->bucket].push_back(index);
    bucket_of_[index] = target->bucket;
    target->bytes += gradient.size_bytes();
    if (target->bytes >=
        (target->bucket == 0 ? options.first_bucket_bytes : options.bucket_bytes)) {
      open.erase(target);
    }
  }
}

std::string BucketLayout::label_of(std::size_t parameter) const {
  return fmt::format("parameter {} (\"{}\")", parameter, parameters_[parameter].name);
}

std::string BucketLayout::description() const {
  // The shapes come first, since they explain a difference in the buckets.
  std::string shapes;
  std::string assignments;
  for (std::size_t index = 0; const Parameter& parameter : parameters_) {
    shapes += fmt::format("{} as {}[{}]\n", label_of(index), to_string(parameter.weights.type()),
                          fmt::join(parameter.shape, ", "));
    assignments += fmt::format("gradient {} in bucket {}, of {}\n", index, bucket_of_[index],
                               to_string(gradient_prototype(parameter).type()));
    ++index;
  }
  return fmt::format("{} parameters\n{}{}", parameters_.size(), shapes, assignments);
}

}  // namespace antiphon
