#include "python/src/export.hpp"
#include "python/src/mailbox.hpp"
#include "python/src/submit.hpp"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

namespace antiphon::python {
namespace {

/// Calls the Python side's `token` for each bucket, with a promise for it to keep.
Hook hook_in_python(std::uint64_t token) {
  return [token](const GradBucket& bucket) {
    const auto promise = std::make_shared<Promise<void>>();
    Future<void> future = promise->get_future();
    std::vector<std::string> names(bucket.parameters().size());
    std::ranges::transform(bucket.parameters(), names.begin(), &Parameter::name);
    post([token, promise, names, bucket] {
      call_back(token, nb::make_tuple(promise, Buffer(bucket.buffer()), Group(bucket.group()),
                                      names, bucket.index(), bucket.is_last(), bucket.step(),
                                      bucket.loss_scale()));
    });
    return future;
  };
}

/// A `GradientReducer`, and the arrays that it has borrowed.
class Reducer {
 public:
  using Given = std::tuple<std::string, nb::object, std::optional<nb::object>>;

  Reducer(const std::vector<Given>& parameters, const std::vector<nb::object>& extra_state) {
    for (const auto& [name, weights, gradient] : parameters) {
      auto [buffer, shape] = loans_.add_with_shape(weights, name);
      parameters_.push_back({name, buffer, std::move(shape)});
      if (gradient) {
        parameters_.back().gradient = loans_.add_with_shape(*gradient, name).first;
      }
    }
    for (const nb::object& array : extra_state) {
      extra_state_.push_back(loans_.add_with_shape(array, "extra_state").first);
    }
  }
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer() {
    const WithoutGil released;
    accumulating_.clear();
    reducer_.reset();
  }

  Pending create(const QueuedGroup& group, const std::variant<std::uint64_t, std::string>& hook,
                 std::size_t first_bucket_bytes, std::size_t bucket_bytes, bool allow_unused) {
    const ReducerOptions options{
        .hook = hook.index() == 0 ? hook_in_python(std::get<0>(hook)) : Hook(std::get<1>(hook)),
        .first_bucket_bytes = first_bucket_bytes,
        .bucket_bytes = bucket_bytes,
        .allow_unused = allow_unused,
        .extra_state = BufferList(extra_state_)};
    return collective(group, "GradientReducer.create", [this, options](const Group& members) {
      return GradientReducer::create(members, parameters_, options)
          .then([this](GradientReducer made) { reducer_ = std::move(made); });
    });
  }

  /// Calls `start(group)` in its turn among the collectives of `group`. It keeps this alive.
  template <class Start>
  Pending collective(const QueuedGroup& group, const char* name, Start start) {
    return submit(group, name, CallKind::collective, nb::none(), [&](Arguments& in) -> Call {
      in.loans.keep(nb::find(*this));
      return
          [start](const Group& members, const CallOptions& /*options*/) { return start(members); };
    });
  }

  GradientReducer& operator*() { return reducer_.value(); }
  GradientReducer* operator->() { return &**this; }

  /// It keeps this alive.
  template <class T, class... Convert>
  Pending pending(const Future<T>& future, Convert... convert) {
    Loans loans;
    loans.keep(nb::find(*this));
    return Pending(future, std::move(loans), convert...);
  }

  nb::object gradient(std::size_t parameter) {
    const Buffer buffer = (*this)->gradient(parameter);
    return export_array(buffer, nb::find(*this), parameters_[parameter].shape);
  }

  void begin_no_sync() {
    accumulating_.emplace_back(new GradientReducer::NoSync((*this)->no_sync()));
  }  // NOLINT(modernize-make-unique): it cannot move
  void end_no_sync() { accumulating_.pop_back(); }

 private:
  Loans loans_;
  std::vector<Parameter> parameters_;
  std::vector<Buffer> extra_state_;
  std::optional<GradientReducer> reducer_;
  std::vector<std::unique_ptr<GradientReducer::NoSync>> accumulating_;
};

ErrorCode code_named(std::string_view name) {
  for (std::uint8_t number = 0; ErrorCode{number} <= ErrorCode::no_quorum; ++number) {
    if (to_string(ErrorCode{number}) == name) {
      return ErrorCode{number};
    }
  }
  return ErrorCode::exception;
}

}  // namespace

void bind_reducer(nb::module_& module) {
  const nb::class_<Buffer> opaque(module, "Buffer");
  nb::class_<Promise<void>>(module, "Promise")
      .def("succeed", [](Promise<void>& promise) { promise.set_value(); })
      .def("fail", [](Promise<void>& promise, std::string_view code, std::string reason,
                      std::vector<int> ranks) {
        promise.set_error(Error(code_named(code), "hook", std::move(reason), std::move(ranks)));
      });
  nb::class_<Reducer>(module, "Reducer")
      .def(nb::init<const std::vector<Reducer::Given>&, const std::vector<nb::object>&>())
      .def("create", &Reducer::create)
      .def("gradient", &Reducer::gradient)
      .def("array_of",
           [](Reducer& self, const Buffer& buffer) { return export_array(buffer, nb::find(self)); })
      .def("begin_no_sync", &Reducer::begin_no_sync)
      .def("end_no_sync", &Reducer::end_no_sync)
      .def("zero_gradients", [](Reducer& self) { self->zero_gradients(); })
      .def("set_loss_scale", [](Reducer& self, double scale) { self->set_loss_scale(scale); })
      .def("loss_scale", [](Reducer& self) { return self->loss_scale(); })
      .def("mark_ready", [](Reducer& self, std::size_t parameter) { self->mark_ready(parameter); })
      .def("mark_unused",
           [](Reducer& self, std::size_t parameter) { self->mark_unused(parameter); })
      .def("abort", [](Reducer& self, std::string_view reason) { self->abort(reason); })
      .def("steps", [](Reducer& self) { return self->steps(); })
      .def("bucket_count", [](Reducer& self) { return self->bucket_count(); })
      .def("finish_step",
           [](Reducer& self) {
             return self.pending(self->finish_step(), [](const StepSummary& summary) {
               return nb::make_tuple(summary.ranks_with_data, summary.used, summary.overflowed);
             });
           })
      .def("after_update", [](Reducer& self) { return self.pending(self->after_update()); })
      .def("join", [](Reducer& self) { return self.pending(self->join()); })
      .def("regroup",
           [](Reducer& self, const QueuedGroup& group) {
             return self.collective(
                 group, "GradientReducer.regroup",
                 [&self](const Group& members) { return self->regroup(members); });
           })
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
