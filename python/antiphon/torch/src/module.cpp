#include "ddp_hook.hpp"

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <torch/csrc/jit/api/object.h>
#include <torch/csrc/utils/pybind.h>

#include <bit>

namespace antiphon::torch_backend {

namespace py = pybind11;

PYBIND11_MODULE(_backend, module) {
  set_main_thread(
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>());

  // For `antiphon.ReduceOp.unbox`, on a torch that has no `ReduceOp.unbox` of its own.
  module.def("unbox_reduce_op", [](const torch::jit::Object& boxed) {
    return *c10::IValue(boxed._ivalue()).toCustomClass<c10d::ReduceOp>();
  });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](std::uintptr_t group, std::chrono::milliseconds timeout,
                       std::function<void()> on_shutdown) {
        return c10::make_intrusive<Backend>(*std::bit_cast<const Group*>(group), timeout,
                                            std::move(on_shutdown));
      }))
      .def_property_readonly("options", &Backend::getBackendOptions);

  bind_ddp_hook(module);
}

}  // namespace antiphon::torch_backend
