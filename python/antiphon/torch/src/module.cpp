#include "ddp_hook.hpp"

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <torch/csrc/jit/api/object.h>
#include <torch/csrc/utils/pybind.h>

#include <bit>

namespace antiphon::torch_backend {

namespace py = pybind11;

namespace {

/// The backend that torch wraps under TORCH_DISTRIBUTED_DEBUG=DETAIL, or else `backend` itself.
py::object unwrapped(const py::object& backend) {
  return py::getattr(backend, "wrapped_pg", backend);
}

Work& own_work(c10d::Work& work) { return dynamic_cast<Work&>(work); }

/// What `antiphon.torch._callbacks` needs.
void bind_callbacks(py::module_& module) {
  py::class_<CallbackScope>(module, "CallbackScope")
      .def(py::init())
      .def(py::init<std::uint64_t>())
      .def("for_callbacks_of",
           [](const CallbackScope& scope, c10d::Work& work) {
             const auto& sequence = own_work(work).callback_sequence();
             return sequence ? scope.with(sequence) : scope;
           })
      .def("make_current", [](const CallbackScope& scope) {
        return std::exchange(CallbackScope::current(), scope);
      });
  module.def("is_own_work", [](c10d::Work& work) { return dynamic_cast<Work*>(&work) != nullptr; });
  module.def(
      "wait_for_operation",
      [](c10d::Work& work, bool completes_future) {
        Operation& operation = *own_work(work).operation();
        wait_attentively(*operation.state(), TimePoint::max());
        if (completes_future) {
          operation.complete();
        }
      },
      py::call_guard<py::gil_scoped_release>());
}

}  // namespace

PYBIND11_MODULE(_backend, module) {
  set_main_thread(
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>());
  module.def("begin_exit", begin_exit, py::call_guard<py::gil_scoped_release>());
  module.def("unwrapped", unwrapped);
  bind_callbacks(module);

  // For `antiphon.ReduceOp.unbox`, on a torch that has no `ReduceOp.unbox` of its own.
  module.def("unbox_reduce_op", [](const torch::jit::Object& boxed) {
    return *c10::IValue(boxed._ivalue()).toCustomClass<c10d::ReduceOp>();
  });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init(
          [](std::uintptr_t group, std::chrono::milliseconds timeout, Backend::OnClose on_close) {
            return c10::make_intrusive<Backend>(*std::bit_cast<const Group*>(group), timeout,
                                                std::move(on_close));
          }))
      .def_property_readonly("options", &Backend::getBackendOptions);

  bind_ddp_hook(module);
}

}  // namespace antiphon::torch_backend
