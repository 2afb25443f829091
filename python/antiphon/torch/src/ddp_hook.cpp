#include "ddp_hook.hpp"

#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace antiphon::torch_backend {
namespace {

/// A gradient of this size is a bucket by itself, and a shared bucket is closed at this size. It
/// is that of DDP's first bucket. Saved states depend on it.
constexpr std::size_t shared_bucket_bytes = std::size_t{1} << 20U;

/// Returns `function()`. The library's `invalid_argument` becomes Python's ValueError.
template <class Function>
auto raising_value_error(Function function) {
  try {
    return function();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalid_argument) {
      throw pybind11::value_error(error.what());
    }
    throw;
  }
}

}  // namespace

void DdpHook::Bucket::follow_tensors() {
  storages.clear();
  for (auto parameter = parameters.begin(); const Tensor& tensor : tensors) {
    storages.push_back(tensor.storage());
    (parameter++)->weights = buffer_of(tensor);
  }
}

DdpHook::DdpHook(Backend& backend, const std::string& name, const TensorList& parameters,
                 bool may_skip_buckets)
    : options_(backend.getBackendOptions()), group_(backend.new_key()), hook_(name) {
  if (hook_->make_state()) {
    fill_buckets(parameters, may_skip_buckets ? 0 : shared_bucket_bytes);
  }
}

void DdpHook::fill_buckets(const TensorList& parameters, std::size_t shared_bytes) {
  std::map<std::pair<c10::ScalarType, std::string>, std::size_t> open;  // By type and device.
  for (std::size_t number = parameters.size(); number-- > 0;) {
    const Tensor& tensor = parameters[number];
    if (!tensor.is_floating_point()) {
      throw Error(ErrorCode::invalid_argument, "register_comm_hook",
                  c10::str(hook_->name(), " needs real numbers, but parameter ", number, " is of ",
                           tensor.scalar_type()));
    }
    const std::pair kind(tensor.scalar_type(), tensor.device().str());
    const bool shares = tensor.nbytes() < shared_bytes;
    const std::size_t index =
        shares ? open.try_emplace(kind, buckets_.size()).first->second : buckets_.size();
    if (index == buckets_.size()) {
      buckets_.push_back(std::make_shared<Bucket>());
    }
    Bucket& bucket = *buckets_[index];
    places_[tensor.unsafeGetTensorImpl()] = {index, bucket.count};
    bucket.tensors.push_back(tensor);
    bucket.parameters.push_back(
        {std::to_string(number), {}, {tensor.sizes().begin(), tensor.sizes().end()}});
    bucket.count += tensor.numel();
    if (shares && std::cmp_greater_equal(bucket.count * tensor.element_size(), shared_bytes)) {
      open.erase(kind);
    }
  }
  for (const auto& bucket : buckets_) {
    bucket->buffer = bucket->tensors.front().detach().new_empty(
        {bucket->tensors.size() > 1 ? bucket->count : 0});
    bucket->state = hook_->make_state();
  }
}

// A step.

void DdpHook::set_loss_scale(double scale) {
  const char* const operation = "RegisteredHook.set_loss_scale";
  if (!std::isfinite(scale) || scale <= 0) {
    throw Error(ErrorCode::invalid_argument, operation,
                c10::str("`scale` is ", scale, "; expected a finite number above 0"));
  }
  check_between_steps(operation);
  progress_.loss_scale = scale;
}

void DdpHook::begin_step(bool has_data) {
  group_ = group_.with_timeout(options_->timeout);
  report_overflow();
  for (const auto& bucket : buckets_) {
    bucket->arrived = 0;
  }
  has_data_ = has_data;
  ++progress_.steps;
}

WorkPointer DdpHook::run(const Tensor& buffer, const TensorList& parameters, std::size_t index) {
  Tensors own;
  own.write(buffer);
  Future<void> done =
      buckets_.empty() ? run_on_ddp_bucket(buffer, index) : run_on_own_buckets(buffer, parameters);
  const Work::Description description{
      group_.rank(), c10d::OpType::ALLREDUCE, "antiphon:hook", {buffer}};
  return c10::make_intrusive<Work>(description, std::move(done), std::move(own));
}

Future<void> DdpHook::run_on_ddp_bucket(const Tensor& buffer, std::size_t index) {
  const GradBucket given({.group = group_.keyed(index),
                          .buffer = buffer_of(buffer),
                          .parameters = {},
                          .index = index});
  return on_runtime().then([hook = hook_, given] { return hook->run(given); });
}

Future<void> DdpHook::run_on_own_buckets(const Tensor& buffer, const TensorList& parameters) {
  struct Copy {
    Buffer in_ddp;
    Buffer in_shared;
  };
  std::vector<Copy> copies;
  std::map<std::size_t, std::shared_ptr<Bucket>> needed;
  for (std::int64_t offset = 0; const Tensor& parameter : parameters) {
    const auto place = places_.find(parameter.unsafeGetTensorImpl());
    TORCH_CHECK(place != places_.end(),
                "antiphon: the model's parameters have changed since DDP was constructed");
    const Tensor gradient = buffer.narrow(0, offset, parameter.numel());
    offset += parameter.numel();
    const std::size_t index = place->second.bucket;
    Bucket& bucket = *(needed[index] = buckets_[index]);
    if (bucket.tensors.size() == 1) {
      bucket.buffer = gradient;
    } else {
      const Copy& copy = copies.emplace_back(
          Copy{buffer_of(gradient),
               buffer_of(bucket.buffer.narrow(0, place->second.offset, gradient.numel()))});
      kernels::cast(copy.in_shared, copy.in_ddp);
    }
    if (bucket.arrived++ == 0) {
      bucket.averaged = {};
      bucket.outcome = bucket.averaged.get_future();
    }
    if (bucket.arrived == bucket.tensors.size()) {
      start(index);
    }
  }

  std::vector<Future<void>> outcomes;
  outcomes.push_back(on_runtime());
  for (const auto& [index, bucket] : needed) {
    outcomes.push_back(detail::Access::make(detail::Access::state(bucket->outcome)));
  }
  // `needed` keeps the shared buckets' memory alive.
  return when_all(std::move(outcomes)).then([copies, needed] {
    for (const Copy& copy : copies) {
      kernels::cast(copy.in_ddp, copy.in_shared);
    }
    if (!copies.empty() && copies.back().in_ddp.device().type == DeviceType::cuda) {
      static_cast<void>(kernels::all_finite(copies.back().in_ddp));  // Waits for the stream.
    }
  });
}

void DdpHook::start(std::size_t index) {
  const std::shared_ptr<Bucket>& bucket = buckets_[index];
  bucket->follow_tensors();
  const GradBucket given = view(index);
  static_cast<void>(
      on_runtime()
          .then([hook = hook_, given] { return hook->run(given); })
          .then_result([hook = hook_, bucket, given, averaged = std::move(bucket->averaged)](
                           const Result<void>& result) mutable {
            try {
              result.value();
              // On a GPU this waits for the hook's kernels too.
              bucket->has_overflowed = !kernels::all_finite(given.buffer());
              averaged.set_value();
            } catch (...) {
              averaged.set_exception(std::current_exception());
            }
          }));
}

// Between steps.

WorkPointer DdpHook::after_update() {
  return call_for_each_bucket("antiphon:after_update", &CommHook::after_update);
}

WorkPointer DdpHook::before_broadcast() {
  return call_for_each_bucket("antiphon:before_broadcast", &CommHook::before_broadcast);
}

WorkPointer DdpHook::call_for_each_bucket(const char* title,
                                          Future<void> (CommHook::*member)(GradBucket) const) {
  std::vector<Future<void>> futures;
  futures.reserve(buckets_.size());
  for (const GradBucket& given : views()) {
    futures.push_back(
        ((*hook_).*member)(given).then_result([hook = hook_, kept = buckets_[given.index()]](
                                                  const Result<void>& result) { result.value(); }));
  }
  const Work::Description description{group_.rank(), c10d::OpType::ALLREDUCE, title, {}};
  return c10::make_intrusive<Work>(description, when_all(std::move(futures)), Tensors());
}

// A lossy hook leaves an overflow on every rank, so all come to the same verdict.
void DdpHook::report_overflow() {
  bool has_overflowed = false;
  for (const auto& bucket : buckets_) {
    has_overflowed = bucket->has_overflowed.exchange(false) || has_overflowed;
  }
  if (has_overflowed) {
    for (const GradBucket& bucket : views()) {
      hook_->on_overflow(bucket);
    }
  }
}

std::vector<std::byte> DdpHook::save_state() {
  const char* const operation = "RegisteredHook.save_state";
  check_between_steps(operation);
  if (std::ranges::any_of(buckets_, [](const auto& bucket) {
        return bucket->outcome.valid() && !bucket->outcome.result().ok();
      })) {
    throw Error(ErrorCode::invalid_argument, operation,
                "a step has failed, which leaves the hook's state unspecified");
  }
  report_overflow();
  return detail::save_checkpoint(owner(), progress_, *hook_, views());
}

void DdpHook::load_state(std::span<const std::byte> saved) {
  const char* const operation = "RegisteredHook.load_state";
  check_between_steps(operation);
  std::vector<GradBucket> loading = views();
  std::vector<std::unique_ptr<HookState>> states;
  states.reserve(loading.size());
  for (GradBucket& bucket : loading) {
    bucket = bucket.with(bucket.buffer(), states.emplace_back(hook_->make_state()).get());
  }
  progress_ = detail::load_checkpoint(operation, saved, owner(), progress_, loading);
  for (std::size_t index = 0; const auto& bucket : buckets_) {
    bucket->state = std::move(states[index++]);
    bucket->has_overflowed = false;
    bucket->outcome = {};
  }
}

void DdpHook::check_between_steps(const char* operation) const {
  if (std::ranges::any_of(buckets_, [](const auto& bucket) {
        return bucket->outcome.valid() && !bucket->outcome.ready();
      })) {
    throw Error(ErrorCode::invalid_argument, operation, "a backward pass is under way");
  }
}

GradBucket DdpHook::view(std::size_t index) const {
  const Bucket& bucket = *buckets_[index];
  return GradBucket({.group = group_.keyed(index),
                     .buffer = buffer_of(bucket.buffer),
                     .parameters = bucket.parameters,
                     .state = bucket.state.get(),
                     .index = index,
                     .is_last = index + 1 == buckets_.size(),
                     .step = progress_.steps > 0 ? progress_.steps - 1 : 0,
                     .has_data = has_data_,
                     .loss_scale = progress_.loss_scale});
}

std::vector<GradBucket> DdpHook::views() const {
  std::vector<GradBucket> all;
  all.reserve(buckets_.size());
  for (const auto& bucket : buckets_) {
    bucket->follow_tensors();
    all.push_back(view(all.size()));
  }
  return all;
}

// This text is part of a saved state, so it may change only with the format's version.
std::string DdpHook::owner() const {
  std::string text = c10::str("rank ", group_.rank(), " of ", group_.size(), "\nthe hook ",
                              hook_->name(), "\nDDP's parameters\n");
  const auto listed = [](c10::IntArrayRef numbers) { return "[" + c10::Join(", ", numbers) + "]"; };
  for (std::size_t index = 0; index < buckets_.size(); ++index) {
    for (auto parameter = buckets_[index]->parameters.begin();
         const Tensor& tensor : buckets_[index]->tensors) {
      // A gradient has its parameter's strides, such as those of `channels_last`.
      text += c10::str("parameter ", (parameter++)->name, " as ",
                       to_string(buffer_of(tensor).type()), listed(tensor.sizes()),
                       tensor.is_contiguous() ? "" : " with strides " + listed(tensor.strides()),
                       " in bucket ", index, "\n");
    }
  }
  return text;
}

void bind_ddp_hook(pybind11::module_& module) {
  namespace py = pybind11;
  py::class_<DdpHook>(module, "DdpHook")
      .def(py::init([](c10d::Backend& backend, const std::string& name,
                       const TensorList& parameters, bool may_skip_buckets) {
        auto* const own = dynamic_cast<Backend*>(&backend);
        if (own == nullptr) {
          throw py::value_error("the model's process group has the backend " +
                                backend.getBackendName() + ", not antiphon");
        }
        return raising_value_error(
            [&] { return std::make_unique<DdpHook>(*own, name, parameters, may_skip_buckets); });
      }))
      .def("set_loss_scale",
           [](DdpHook& self, double scale) {
             raising_value_error([&] { self.set_loss_scale(scale); });
           })
      .def("name", &DdpHook::name)
      .def("loss_scale", &DdpHook::loss_scale)
      .def("steps", &DdpHook::steps)
      .def("begin_step", &DdpHook::begin_step)
      .def("run", &DdpHook::run)
      .def("after_update", &DdpHook::after_update)
      .def("before_broadcast", &DdpHook::before_broadcast)
      .def("save_state",
           [](DdpHook& self) {
             const auto saved = raising_value_error([&] { return self.save_state(); });
             return py::bytes(reinterpret_cast<const char*>(saved.data()), saved.size());
           })
      .def("load_state", [](DdpHook& self, const py::bytes& saved) {
        const std::string_view bytes = saved;
        raising_value_error([&] { self.load_state(std::as_bytes(std::span(bytes))); });
      });
}

}  // namespace antiphon::torch_backend
