#include "python/src/define.hpp"
#include "python/src/dispatcher.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include <bit>
#include <set>

namespace antiphon::python {
namespace {

/// A `GradientReducer`, and the arrays that it has borrowed. Its operations keep it alive.
class Reducer {
 public:
  /// A parameter's name, weights, and gradient if the program supplies one.
  using GivenParameter = std::tuple<std::string, nb::object, std::optional<nb::object>>;

  Reducer(const std::vector<GivenParameter>& parameters,
          const std::vector<nb::object>& extra_state) {
    for (const auto& [name, weights, gradient] : parameters) {
      auto [buffer, shape] = arrays_.add_without_copy(weights, name);
      parameters_.push_back({name, buffer, std::move(shape)});
      if (gradient) {
        parameters_.back().gradient = arrays_.add_without_copy(*gradient, name).first;
      }
    }
    for (const nb::object& array : extra_state) {
      extra_state_.push_back(arrays_.add_without_copy(array, "extra_state").first);
    }
  }
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer() {
    on_bucket_.reset();
    const WithoutGil released;
    no_sync_scopes_.clear();
    reducer_.reset();
  }

  GradientReducer* operator->() { return &reducer_.value(); }

  /// `hook` is the name of a built-in hook, or a function for `hook_calling`.
  OperationHandle create(const QueuedGroup& group, const nb::object& hook,
                         std::size_t first_bucket_bytes, std::size_t bucket_bytes,
                         bool allow_unused) {
    const ReducerOptions options{.hook = nb::isinstance<nb::str>(hook)
                                             ? Hook(nb::cast<std::string>(hook))
                                             : hook_calling(hook),
                                 .first_bucket_bytes = first_bucket_bytes,
                                 .bucket_bytes = bucket_bytes,
                                 .allow_unused = allow_unused,
                                 .extra_state = BufferList(extra_state_)};
    return collective(group, "GradientReducer.create",
                      [this, options](const Group& members, auto&) {
                        return GradientReducer::create(members, parameters_, options)
                            .then([this](GradientReducer made) { reducer_ = std::move(made); });
                      });
  }

  OperationHandle regroup(const QueuedGroup& group) {
    return collective(group, "GradientReducer.regroup",
                      [this](const Group& members, auto&) { return (*this)->regroup(members); });
  }

  [[nodiscard]] OperationHandle handle_of(AnyFuture future) const {
    return OperationHandle(std::move(future), nb::find(*this));
  }

  nb::object gradient(std::size_t parameter) {
    const Buffer buffer = (*this)->gradient(parameter);
    return export_array(buffer, nb::find(*this), parameters_[parameter].shape);
  }

  /// The device and the stream of each array that is on a GPU, without repeats.
  [[nodiscard]] std::set<std::pair<int, std::uintptr_t>> cuda_streams() const {
    std::set<std::pair<int, std::uintptr_t>> streams;
    const auto add = [&](const Buffer& buffer) {
      if (buffer.device() != Device()) {
        streams.emplace(buffer.device().index,
                        std::bit_cast<std::uintptr_t>(buffer.stream().handle));
      }
    };
    for (const Parameter& parameter : parameters_) {
      add(parameter.weights);
      add(parameter.gradient.value_or(Buffer()));
    }
    std::ranges::for_each(extra_state_, add);
    return streams;
  }

  void begin_no_sync() {
    // NOLINTNEXTLINE(modernize-make-unique): a `NoSync` cannot be moved
    no_sync_scopes_.emplace_back(new GradientReducer::NoSync((*this)->no_sync()));
  }
  void end_no_sync() { no_sync_scopes_.pop_back(); }

 private:
  /// Calls `start(group, options)` in the order of the collectives of `group`.
  OperationHandle collective(const QueuedGroup& group, const char* name, auto start) {
    return group.submit(name, CallKind::collective, nb::none(), [&](const Arguments& in) {
      in.operation.arrays.keep_alive(nb::find(*this));
      return Call(start);
    });
  }

  /// A hook that has the dispatcher call `function(promise, count, fields of the bucket...)`.
  Hook hook_calling(const nb::object& function) {
    on_bucket_ = std::make_shared<nb::object>(function);
    // A weak pointer, since the library copies and destroys the hook without the GIL.
    return [this, weak = std::weak_ptr(on_bucket_)](const GradBucket& bucket) {
      const auto promise = std::make_shared<Promise<void>>();
      Future<void> future = promise->get_future();
      std::vector<std::string> names(bucket.parameters().size());
      std::ranges::transform(bucket.parameters(), names.begin(), &Parameter::name);
      post([this, weak, promise, names, bucket] {
        const auto on_bucket = weak.lock();
        const nb::object self = on_bucket ? nb::find(*this) : nb::object();
        return !on_bucket ? nb::tuple()
                          : nb::make_tuple(*on_bucket, promise, bucket.buffer().count(),
                                           export_array(bucket.buffer(), self),
                                           to_python(bucket.group()), names, bucket.index(),
                                           bucket.is_last(), bucket.step(), bucket.loss_scale());
      });
      return future;
    };
  }

  BorrowedArrays arrays_;
  std::vector<Parameter> parameters_;
  std::vector<Buffer> extra_state_;
  std::shared_ptr<nb::object> on_bucket_;
  std::optional<GradientReducer> reducer_;
  std::vector<std::unique_ptr<GradientReducer::NoSync>> no_sync_scopes_;
};

}  // namespace

void bind_reducer(nb::module_& module) {
  nb::class_<Promise<void>>(module, "Promise")
      .def("succeed", [](Promise<void>& promise) { promise.set_value(); })
      .def("fail", [](Promise<void>& promise, std::string_view code, std::string reason,
                      std::vector<int> ranks) {
        promise.set_error(Error(code_named(code), "hook", std::move(reason), std::move(ranks)));
      });
  nb::class_<Reducer>(module, "Reducer")
      .def(nb::init<const std::vector<Reducer::GivenParameter>&, const std::vector<nb::object>&>())
      .def("create", &Reducer::create)
      .def("regroup", &Reducer::regroup)
      .def("cuda_streams", &Reducer::cuda_streams)
      .def("gradient", &Reducer::gradient)
      .def("begin_no_sync", &Reducer::begin_no_sync)
      .def("end_no_sync", &Reducer::end_no_sync)
      .def("zero_gradients", [](Reducer& self) { self->zero_gradients(); })
      .def("set_loss_scale", [](Reducer& self, double scale) { self->set_loss_scale(scale); })
      .def("loss_scale", [](Reducer& self) { return self->loss_scale(); })
      .def("mark_ready", [](Reducer& self, std::size_t index) { self->mark_ready(index); })
      .def("mark_unused", [](Reducer& self, std::size_t index) { self->mark_unused(index); })
      .def("abort", [](Reducer& self, std::string_view reason) { self->abort(reason); })
      .def("steps", [](Reducer& self) { return self->steps(); })
      .def("bucket_count", [](Reducer& self) { return self->bucket_count(); })
      .def("finish_step", [](Reducer& self) { return self.handle_of(self->finish_step()); })
      .def("after_update", [](Reducer& self) { return self.handle_of(self->after_update()); })
      .def("join", [](Reducer& self) { return self.handle_of(self->join()); })
      .def("save_state",
           [](Reducer& self) {
             const auto saved = self->save_state();
             return nb::bytes(saved.data(), saved.size());
           })
      .def("load_state", [](Reducer& self, const nb::bytes& saved) {
        self->load_state({static_cast<const std::byte*>(saved.data()), saved.size()});
      });
}

}  // namespace antiphon::python
