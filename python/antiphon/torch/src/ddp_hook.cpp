#include <antiphon/detail/checkpoint.hpp>

#include "bindings.hpp"
#include "work.hpp"

#include <torch/csrc/jit/python/pybind_utils.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

namespace antiphon::torch_backend {
namespace {

/// A gradient of this size gets a bucket of its own, and a shared bucket is closed at this size. It
/// is the size of DDP's first bucket. Saved states depend on it.
constexpr std::size_t shared_bucket_bytes = std::size_t{1} << 20U;

/// A bucket of a hook that has state.
struct HookBucket {
  /// Looks up the weights' addresses again, since the program may have replaced a tensor's storage.
  void refresh_weights() {
    storages.clear();
    for (auto parameter = parameters.begin(); const Tensor& tensor : tensors) {
      storages.push_back(tensor.storage());
      (parameter++)->weights = buffer_of(tensor);
    }
  }

  TensorList tensors;
  std::vector<c10::Storage> storages;  ///< Keep alive the memory that `parameters` refer to.
  std::vector<Parameter> parameters;
  std::int64_t count = 0;
  Tensor buffer;  ///< If the bucket has one gradient, this is a slice of DDP's bucket.
  std::unique_ptr<HookState> state;
  std::atomic<bool> has_overflowed = false;

  // The current step.
  std::size_t ready_gradients = 0;
  Promise<void> averaged;
  Future<void> outcome;  ///< The future of `averaged`. Valid once a gradient is ready.
};

/// Runs a built-in hook on the gradients of torch's DistributedDataParallel. Not thread-safe.
///
/// DDP rebuilds its buckets after a process's first step, which would invalidate a hook's state. So
/// a hook with state gets buckets that depend only on the parameters. A large gradient is a bucket
/// by itself, and is used in place. Small gradients are copied into shared buckets, and back. A
/// hook without state works on DDP's buckets.
class DdpHook {
 public:
  /// Ranks must construct their hooks in the same order. `parameters` are those with dense
  /// gradients. If DDP `may_skip_buckets`, no bucket is shared, since a gradient could then wait
  /// for another that never comes.
  DdpHook(c10d::Backend& backend, const std::string& name, const TensorList& parameters,
          bool may_skip_buckets)
      : key_(HookGroup::of(backend)), hook_(name) {
    if (hook_->make_state()) {
      assign_buckets(parameters, may_skip_buckets ? 0 : shared_bucket_bytes);
    }
  }

  /// The hook's name with all of its options.
  [[nodiscard]] std::string name() const { return hook_->name(); }
  [[nodiscard]] double loss_scale() const noexcept { return progress_.loss_scale; }
  /// The number of steps that have begun.
  [[nodiscard]] std::uint64_t steps() const noexcept { return progress_.steps; }

  void set_loss_scale(double scale) {
    const char* const operation = "RegisteredHook.set_loss_scale";
    if (!std::isfinite(scale) || scale <= 0) {
      throw Error(ErrorCode::invalid_argument, operation,
                  c10::str("`scale` is ", scale, "; expected a finite number above 0"));
    }
    check_between_steps(operation);
    progress_.loss_scale = scale;
  }

  /// Call it before a step's first `run`. `has_data` is false on a rank inside DDP's `join`.
  void begin_step(bool has_data) {
    key_.group = key_.group.with_timeout(key_.options->timeout);
    report_overflow();
    for (const auto& bucket : buckets_) {
      bucket->ready_gradients = 0;
    }
    has_data_ = has_data;
    ++progress_.steps;
  }

  /// Averages one of DDP's buckets. The work may not complete until later buckets have been given.
  WorkPointer run(const Tensor& buffer, const TensorList& parameters, std::size_t index) {
    TensorArguments arguments;
    const Buffer data = arguments.write(buffer);
    Future<void> done = buckets_.empty() ? run_hook(GradBucket({.group = key_.group.keyed(index),
                                                                .buffer = data,
                                                                .parameters = {},
                                                                .index = index}))
                                         : run_on_hook_buckets(buffer, parameters);
    return Work::of(
        {key_.group.rank(), c10d::OpType::ALLREDUCE, "antiphon:hook", {buffer}, key_.status}, done,
        std::move(arguments));
  }

  WorkPointer after_update() {
    return call_for_each_bucket("antiphon:after_update", &CommHook::after_update);
  }

  WorkPointer before_broadcast() {
    return call_for_each_bucket("antiphon:before_broadcast", &CommHook::before_broadcast);
  }

  py::bytes save_state() {
    const char* const operation = "RegisteredHook.save_state";
    check_between_steps(operation);
    if (std::ranges::any_of(buckets_, [](const auto& bucket) {
          return bucket->outcome.valid() && !bucket->outcome.result().ok();
        })) {
      throw Error(ErrorCode::invalid_argument, operation,
                  "a step has failed, which leaves the hook's state unspecified");
    }
    report_overflow();
    const auto saved = detail::save_checkpoint(describe_model(), progress_, *hook_, views());
    return {reinterpret_cast<const char*>(saved.data()), saved.size()};
  }

  void load_state(std::string_view saved) {
    const char* const operation = "RegisteredHook.load_state";
    check_between_steps(operation);
    std::vector<GradBucket> loading = views();
    std::vector<std::unique_ptr<HookState>> states;
    states.reserve(loading.size());
    for (GradBucket& bucket : loading) {
      bucket = bucket.with(bucket.buffer(), states.emplace_back(hook_->make_state()).get());
    }
    progress_ = detail::load_checkpoint(operation, std::as_bytes(std::span(saved)),
                                        describe_model(), progress_, loading);
    for (std::size_t index = 0; const auto& bucket : buckets_) {
      bucket->state = std::move(states[index++]);
      bucket->has_overflowed = false;
      bucket->outcome = {};
    }
  }

 private:
  /// Where a parameter's gradient is among the hook's buckets.
  struct Location {
    std::size_t bucket;
    std::int64_t offset;
  };

  void assign_buckets(const TensorList& parameters, std::size_t shared_bytes) {
    std::map<std::pair<c10::ScalarType, std::string>, std::size_t> open;  // By type and device.
    for (std::size_t number = parameters.size(); number-- > 0;) {
      const Tensor& tensor = parameters[number];
      if (!tensor.is_floating_point()) {
        throw Error(ErrorCode::invalid_argument, "register_comm_hook",
                    c10::str(hook_->name(), " needs real numbers, but parameter ", number,
                             " is of ", tensor.scalar_type()));
      }
      const std::pair kind(tensor.scalar_type(), tensor.device().str());
      const bool shares = tensor.nbytes() < shared_bytes;
      const std::size_t index =
          shares ? open.try_emplace(kind, buckets_.size()).first->second : buckets_.size();
      if (index == buckets_.size()) {
        buckets_.push_back(std::make_shared<HookBucket>());
      }
      HookBucket& bucket = *buckets_[index];
      locations_[tensor.unsafeGetTensorImpl()] = {index, bucket.count};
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

  /// A ready future whose continuations run on the runtime's threads, beside the backward pass.
  [[nodiscard]] Future<void> on_runtime() const { return key_.group.send(ConstBuffer(), no_rank); }

  [[nodiscard]] Future<void> run_hook(const GradBucket& bucket) const {
    return on_runtime().then([hook = hook_, bucket] { return hook->run(bucket); });
  }

  Future<void> run_on_hook_buckets(const Tensor& buffer, const TensorList& parameters) {
    struct Copy {
      Buffer in_ddp;
      Buffer in_shared;
    };
    std::vector<Copy> copies;
    std::map<std::size_t, std::shared_ptr<HookBucket>> needed;
    for (std::int64_t offset = 0; const Tensor& parameter : parameters) {
      const auto location = locations_.find(parameter.unsafeGetTensorImpl());
      TORCH_CHECK(location != locations_.end(),
                  "antiphon: the model's parameters have changed since DDP was constructed");
      const Tensor gradient = buffer.narrow(0, offset, parameter.numel());
      offset += parameter.numel();
      const std::size_t index = location->second.bucket;
      HookBucket& bucket = *(needed[index] = buckets_[index]);
      if (bucket.tensors.size() == 1) {
        bucket.buffer = gradient;
      } else {
        const Tensor slice = bucket.buffer.narrow(0, location->second.offset, gradient.numel());
        copies.push_back({buffer_of(gradient), buffer_of(slice)});
        kernels::cast(copies.back().in_shared, copies.back().in_ddp);
      }
      if (bucket.ready_gradients++ == 0) {
        bucket.averaged = {};
        bucket.outcome = bucket.averaged.get_future();
      }
      if (bucket.ready_gradients == bucket.tensors.size()) {
        start_bucket(index);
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

  void start_bucket(std::size_t index) {
    const std::shared_ptr<HookBucket>& bucket = buckets_[index];
    const GradBucket given = view(index);
    auto finish = [hook = hook_, bucket, given,
                   averaged = std::move(bucket->averaged)](const Result<void>& result) mutable {
      try {
        result.value();
        // On a GPU this also waits for the hook's kernels.
        bucket->has_overflowed = !kernels::all_finite(given.buffer());
        averaged.set_value();
      } catch (...) {
        averaged.set_exception(std::current_exception());
      }
    };
    static_cast<void>(run_hook(given).then_result(std::move(finish)));
  }

  WorkPointer call_for_each_bucket(const char* title,
                                   Future<void> (CommHook::*member)(GradBucket) const) {
    std::vector<Future<void>> futures;
    futures.reserve(buckets_.size());
    for (const GradBucket& given : views()) {
      futures.push_back(((*hook_).*member)(given));
    }
    const auto keep_alive = [hook = hook_, buckets = buckets_](const Result<void>& result) {
      result.value();
    };
    return Work::of({key_.group.rank(), c10d::OpType::ALLREDUCE, title, {}, key_.status},
                    when_all(std::move(futures)).then_result(keep_alive));
  }

  /// Tells the hook if the last step overflowed. Even a lossy hook leaves an overflow in the result
  /// on every rank, so all ranks decide alike.
  void report_overflow() {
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

  void check_between_steps(const char* operation) const {
    if (std::ranges::any_of(buckets_, [](const auto& bucket) {
          return bucket->outcome.valid() && !bucket->outcome.ready();
        })) {
      throw Error(ErrorCode::invalid_argument, operation, "a backward pass is under way");
    }
  }

  [[nodiscard]] GradBucket view(std::size_t index) const {
    HookBucket& bucket = *buckets_[index];
    bucket.refresh_weights();
    return GradBucket({.group = key_.group.keyed(index),
                       .buffer = buffer_of(bucket.buffer),
                       .parameters = bucket.parameters,
                       .state = bucket.state.get(),
                       .index = index,
                       .is_last = index + 1 == buckets_.size(),
                       .step = progress_.steps > 0 ? progress_.steps - 1 : 0,
                       .has_data = has_data_,
                       .loss_scale = progress_.loss_scale});
  }

  [[nodiscard]] std::vector<GradBucket> views() const {
    std::vector<GradBucket> all;
    while (all.size() < buckets_.size()) {
      all.push_back(view(all.size()));
    }
    return all;
  }

  /// This text is part of a saved state, so it may change only with the format's version.
  [[nodiscard]] std::string describe_model() const {
    std::string text = c10::str("rank ", key_.group.rank(), " of ", key_.group.size(),
                                "\nthe hook ", hook_->name(), "\nDDP's parameters\n");
    const auto listed = [](c10::IntArrayRef list) { return "[" + c10::Join(", ", list) + "]"; };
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

  HookGroup key_;
  Hook hook_;
  std::vector<std::shared_ptr<HookBucket>> buckets_;  ///< Empty if the hook has no state.
  std::unordered_map<const c10::TensorImpl*, Location> locations_;
  detail::TrainingProgress progress_;
  bool has_data_ = true;
};

/// The future that DDP expects of a hook. One made by Python's `then` would turn a failure into a
/// plain RuntimeError.
std::shared_ptr<torch::jit::PythonFutureWrapper> future_of_first_tensor(c10d::Work& work) {
  const auto first_tensor = [](c10::ivalue::Future& done) {
    const Tensor tensor = done.value().toTensorVector().front();
    const py::gil_scoped_acquire acquired;
    return torch::jit::toIValue(py::cast(tensor), c10::PyObjectType::get());
  };
  return std::make_shared<torch::jit::PythonFutureWrapper>(
      work.getFuture()->then(first_tensor, c10::PyObjectType::get()));
}

}  // namespace

void bind_ddp_hook(py::module_& module) {
  module.def("future_of_first_tensor", future_of_first_tensor,
             py::call_guard<py::gil_scoped_release>());
  py::class_<DdpHook>(module, "DdpHook")
      .def(py::init<c10d::Backend&, const std::string&, const TensorList&, bool>())
      .def("name", &DdpHook::name)
      .def("loss_scale", &DdpHook::loss_scale)
      .def("steps", &DdpHook::steps)
      .def("set_loss_scale", &DdpHook::set_loss_scale)
      .def("begin_step", &DdpHook::begin_step)
      .def("run", &DdpHook::run)
      .def("after_update", &DdpHook::after_update)
      .def("before_broadcast", &DdpHook::before_broadcast)
      .def("save_state", &DdpHook::save_state)
      .def("load_state", &DdpHook::load_state);
}

}  // namespace antiphon::torch_backend
