#include "bindings.hpp"
#include "work.hpp"

#include <torch/csrc/jit/api/object.h>

namespace antiphon::torch_backend {
namespace {

/// Raises the library's `invalid_argument` as Python's ValueError.
void translate_error(std::exception_ptr exception) {
  try {
    std::rethrow_exception(std::move(exception));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) {
      throw;
    }
    PyErr_SetString(PyExc_ValueError, error.what());
  }
}

Work& own_work(c10d::Work& work) { return dynamic_cast<Work&>(work); }

/// Binds what `antiphon.torch._callbacks` needs.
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
  module.def("complete_in_background",
             [](c10d::Work& work) { own_work(work).operation()->complete_in_background(); });
  module.def(
      "wait_for_operation",
      [](c10d::Work& work, bool completes_future) {
        Operation& operation = *own_work(work).operation();
        wait_interruptibly(operation.future_trigger(), TimePoint::max());
        if (completes_future && operation.state()->ready()) {
          operation.complete();
        }
      },
      py::call_guard<py::gil_scoped_release>());
}

}  // namespace

PYBIND11_MODULE(_backend, module) {
  set_main_thread(
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>());
  const auto prepare_to_exit = [] {
    Watchdog::wait_before_exit();
    begin_exit();
  };
  module.def("begin_exit", prepare_to_exit, py::call_guard<py::gil_scoped_release>());
  py::register_local_exception_translator(translate_error);
  bind_backend(module);
  bind_callbacks(module);
  bind_ddp_hook(module);

  // For `antiphon.ReduceOp.unbox`, on a torch that has no `ReduceOp.unbox` of its own.
  module.def("unbox_reduce_op", [](const torch::jit::Object& boxed) {
    return *c10::IValue(boxed._ivalue()).toCustomClass<c10d::ReduceOp>();
  });
}

}  // namespace antiphon::torch_backend
