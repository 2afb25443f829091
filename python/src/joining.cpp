#include "python/src/define.hpp"
#include "python/src/store.hpp"

namespace antiphon::python {

void bind_joining(nb::module_& module, nb::class_<Runtime>& runtime) {
  nb::class_<Listener>(module, "Listener")
      .def_prop_ro("address", &Listener::address)
      .def("close", &Listener::close)
      .def("publish", [](const Listener& self, handle given) {
        PythonStore store(given, /*is_on_this_thread=*/true);
        store.use_in([&] { self.publish(store); });
      });

  runtime.def("listen", [](const Runtime& self, const std::string& address) {
    const WithoutGil released;
    return self.listen(address);
  });
  define(runtime, "join_job",
         [](const Runtime& self, const std::vector<std::string>& addresses, handle timeout) {
           return OperationHandle(self.join_job(addresses, {.timeout = timeout_of(timeout)}));
         });
  define(runtime, "join_job_at_store", [](const Runtime& self, handle store, handle timeout) {
    return OperationHandle(
        self.join_job(std::make_shared<PythonStore>(store, /*is_on_this_thread=*/false),
                      {.timeout = timeout_of(timeout)}));
  });
}

}  // namespace antiphon::python
