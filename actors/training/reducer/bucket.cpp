#include "actors/training/reducer/bucket.hpp"

#include <antiphon/kernels.hpp>

#include "actors/api/call.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/gpu_registry.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <algorithm>
#include <functional>

namespace antiphon {
namespace {

Buffer on_stream(const Buffer& buffer, Stream stream) noexcept {
  return {buffer.data(), buffer.count(), buffer.type(), buffer.device(), stream};
}

}  // namespace

Bucket::Bucket(const BucketLayout& layout, std::size_t index, const Group& group)
    : index_(index),
      is_last_(index + 1 == layout.buckets().size()),
      members_(layout.buckets()[index]) {
  std::size_t count = 0;
  for (const std::size_t member : members_) {
    count += parameters_.emplace_back(layout.parameters()[member]).weights.count();
  }
  allocate(gradient_prototype(parameters_.front()), count, group);
  slots_ = view(group, 0, /*has_data=*/true, /*loss_scale=*/1).gradients();
}

void Bucket::allocate(const Buffer& prototype, std::size_t count, const Group& group) {
  if (is_on_gpu(prototype)) {
    gpu_ = &gpu_at(prototype.device());
    buffer_ =
        gpu_memory_.like(on_stream(prototype, stream_.emplace(*gpu_)), prototype.type(), count);
    wait_for_stream();
  } else {
    host_memory_ = detail::Call::runtime(group)->allocate(count * prototype.type().size());
    buffer_ = {host_memory_.get(), count, prototype.type()};
  }
}

Buffer Bucket::gradient(std::size_t parameter) const noexcept {
  const auto slot = static_cast<std::size_t>(
      std::ranges::lower_bound(members_, parameter, std::greater()) - members_.begin());
  const Parameter& own = parameters_[slot];
  return own.gradient.value_or(on_stream(slots_[slot], own.weights.stream()));
}

void Bucket::order_after_gradients() const {
  if (gpu_ == nullptr) {
    return;
  }
  std::vector<Stream> streams;
  for (const Parameter& parameter : parameters_) {
    if (const Stream stream = gradient_prototype(parameter).stream();
        std::ranges::find(streams, stream) == streams.end()) {
      gpu_->throw_if_capturing(stream);
      gpu_->order_after(buffer_.stream(), streams.emplace_back(stream));
    }
  }
}

void Bucket::wait_for_stream() const {
  if (gpu_ != nullptr) {
    gpu_->synchronize(buffer_.stream());
  }
}

void Bucket::copy_in(std::span<const GradientFlags> flags) const {
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (flags[members_[slot]] != is_used) {
      kernels::zero(slots_[slot]);
    } else if (const auto& external = parameters_[slot].gradient) {
      kernels_for(buffer_).copy(slots_[slot], *external);
    }
  }
}

void Bucket::copy_out(std::span<GradientFlags> flags) const {
  // On a GPU each check waits for the stream, so first check the whole bucket at once.
  const bool all_are_finite = gpu_ != nullptr && kernels::all_finite(buffer_);
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    GradientFlags& gradient_flags = flags[members_[slot]];
    if (!all_are_finite && !kernels::all_finite(slots_[slot])) {
      gradient_flags = is_used | has_overflowed;
    } else if (gradient_flags != is_used && !kernels::all_zero(slots_[slot])) {
      gradient_flags = is_used;
    }
    if (const auto& external = parameters_[slot].gradient) {
      kernels_for(buffer_).copy(on_stream(*external, buffer_.stream()), slots_[slot]);
    }
  }
  wait_for_stream();
}

GradBucket Bucket::view(const Group& group, std::uint64_t step, bool has_data,
                        double loss_scale) const {
  return GradBucket({.group = group.keyed(index_),
                     .buffer = buffer_,
                     .parameters = parameters_,
                     .state = state.get(),
                     .index = index_,
                     .is_last = is_last_,
                     .step = step,
                     .has_data = has_data,
                     .loss_scale = loss_scale});
}

}  // namespace antiphon
