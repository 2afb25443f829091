#include "actors/reducer/bucket.hpp"

#include <antiphon/kernels.hpp>

#include "actors/hooks/slice.hpp"
#include "runtime/bytes.hpp"

#include <algorithm>
#include <functional>

namespace antiphon {

Bucket::Bucket(const Layout& layout, std::size_t index, std::shared_ptr<void> memory)
    : index_(index),
      is_last_(index + 1 == layout.buckets().size()),
      members_(layout.buckets()[index]),
      memory_(std::move(memory)) {
  const Buffer& model = gradient_model(layout.parameters()[members_.front()]);
  buffer_ = {memory_.get(), bytes_for(layout, index) / model.type().size(), model.type(),
             model.device(), model.stream()};
  for (std::size_t first = 0; const std::size_t member : members_) {
    const std::size_t count = parameters_.emplace_back(layout.parameters()[member]).weights.count();
    slots_.push_back(slice(buffer_, first, count));
    first += count;
  }
}

std::size_t Bucket::bytes_for(const Layout& layout, std::size_t index) noexcept {
  std::size_t bytes = 0;
  for (const std::size_t member : layout.buckets()[index]) {
    bytes += gradient_model(layout.parameters()[member]).size_bytes();
  }
  return bytes;
}

const Buffer& Bucket::gradient(std::size_t parameter) const noexcept {
  const auto place = static_cast<std::size_t>(
      std::ranges::lower_bound(members_, parameter, std::greater()) - members_.begin());
  return parameters_[place].gradient ? *parameters_[place].gradient : slots_[place];
}

void Bucket::gather(std::span<const Findings> findings) const {
  for (std::size_t place = 0; place < slots_.size(); ++place) {
    if (findings[members_[place]] != is_used) {
      kernels::zero(slots_[place]);
    } else if (const auto& elsewhere = parameters_[place].gradient) {
      copy_bytes(bytes_of(slots_[place]).data(), bytes_of(*elsewhere));
    }
  }
}

void Bucket::scatter(std::span<Findings> findings) const {
  for (std::size_t place = 0; place < slots_.size(); ++place) {
    Findings& found = findings[members_[place]];
    if (!kernels::all_finite(slots_[place])) {
      found = is_used | has_overflowed;
    } else if (found != is_used && !kernels::all_zero(slots_[place])) {
      found = is_used;
    }
    if (const auto& elsewhere = parameters_[place].gradient) {
      copy_bytes(bytes_of(*elsewhere).data(), bytes_of(slots_[place]));
    }
  }
}

GradBucket Bucket::view(const Group& group, std::uint64_t step, bool has_data) const {
  return GradBucket({.group = group.keyed(index_),
                     .buffer = buffer_,
                     .parameters = parameters_,
                     .state = state.get(),
                     .index = index_,
                     .is_last = is_last_,
                     .step = step,
                     .has_data = has_data});
}

}  // namespace antiphon
