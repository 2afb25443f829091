#include "actors/training/reducer/bucket.hpp"

#include <antiphon/kernels.hpp>

#include "actors/api/call.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/gpus.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <algorithm>
#include <functional>

namespace antiphon {
namespace {

Buffer in_stream(const Buffer& buffer, Stream stream) noexcept {
  return {buffer.data(), buffer.count(), buffer.type(), buffer.device(), stream};
}

}  // namespace

Bucket::Bucket(const Layout& layout, std::size_t index, const Group& group)
    : index_(index),
      is_last_(index + 1 == layout.buckets().size()),
      members_(layout.buckets()[index]) {
  std::size_t count = 0;
  for (const std::size_t member : members_) {
    count += parameters_.emplace_back(layout.parameters()[member]).weights.count();
  }
  allocate(gradient_model(parameters_.front()), count, group);
  slots_ = view(group, 0, /*has_data=*/true, /*loss_scale=*/1).gradients();
}

void Bucket::allocate(const Buffer& model, std::size_t count, const Group& group) {
  if (is_on_gpu(model)) {
    gpu_ = &gpu_at(model.device());
    buffer_ = gpu_memory_.like(in_stream(model, stream_.emplace(*gpu_)), model.type(), count);
    await_work();
  } else {
    host_memory_ = detail::Call::runtime(group)->allocate(count * model.type().size());
    buffer_ = {host_memory_.get(), count, model.type()};
  }
}

Buffer Bucket::gradient(std::size_t parameter) const noexcept {
  const auto place = static_cast<std::size_t>(
      std::ranges::lower_bound(members_, parameter, std::greater()) - members_.begin());
  const Parameter& own = parameters_[place];
  return own.gradient.value_or(in_stream(slots_[place], own.weights.stream()));
}

void Bucket::follow_the_program() const {
  if (gpu_ == nullptr) {
    return;
  }
  std::vector<Stream> followed;
  for (const Parameter& parameter : parameters_) {
    if (const Stream stream = gradient_model(parameter).stream();
        std::ranges::find(followed, stream) == followed.end()) {
      Event(*gpu_, followed.emplace_back(stream)).precede(buffer_.stream());
    }
  }
}

void Bucket::await_work() const {
  if (gpu_ != nullptr) {
    Event(*gpu_, buffer_.stream()).wait();
  }
}

void Bucket::gather(std::span<const Findings> findings) const {
  for (std::size_t place = 0; place < slots_.size(); ++place) {
    if (findings[members_[place]] != is_used) {
      kernels::zero(slots_[place]);
    } else if (const auto& elsewhere = parameters_[place].gradient) {
      kernels_for(buffer_).copy(slots_[place], *elsewhere);
    }
  }
}

void Bucket::scatter(std::span<Findings> findings) const {
  // On a GPU, each question is a wait.
  const bool all_are_finite = gpu_ != nullptr && kernels::all_finite(buffer_);
  for (std::size_t place = 0; place < slots_.size(); ++place) {
    Findings& found = findings[members_[place]];
    if (!all_are_finite && !kernels::all_finite(slots_[place])) {
      found = is_used | has_overflowed;
    } else if (found != is_used && !kernels::all_zero(slots_[place])) {
      found = is_used;
    }
    if (const auto& elsewhere = parameters_[place].gradient) {
      kernels_for(buffer_).copy(in_stream(*elsewhere, buffer_.stream()), slots_[place]);
    }
  }
  await_work();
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
