#include <antiphon/build_info.hpp>
#include <antiphon/cuda.hpp>
#include <antiphon/detail/binding.hpp>

#include "python/src/queue.hpp"

#include <bit>

namespace antiphon::python {
namespace {

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object raised = to_python(error);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  // A program may exit with operations pending, and with daemon threads that hold objects.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.def("build_info", build_info);
  module.def("cuda_device_count", cuda_device_count);
  module.def("order_stream_after", [](int device, std::uintptr_t waiting, std::uintptr_t stream) {
    const WithoutGil released;
    detail::order_stream_after({DeviceType::cuda, device}, {std::bit_cast<void*>(waiting)},
                               {std::bit_cast<void*>(stream)});
  });
  bind_dispatcher(module);
  bind_operation(module);
  GroupClass group(module, "Group");
  bind_groups(group);
  bind_collectives(module, group);
  bind_messages(module, group);
  bind_reducer(module);
  bind_runtime(module);
  bind_rpc(module);
  bind_parameter_server(module);
}

}  // namespace antiphon::python
