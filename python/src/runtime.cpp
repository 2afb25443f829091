#include <antiphon/detail/binding.hpp>

#include "python/src/define.hpp"
#include "python/src/metrics.hpp"
#include "python/src/store.hpp"

#include <future>
#include <thread>

namespace antiphon::python {
namespace {

RuntimeOptions options_of(const nb::dict& given) {
  const auto get = [&](const char* name, auto& field) { read_option(given, name, field); };
  RuntimeOptions options;
  get("timeout", options.timeout);
  get("launch_timeout", options.launch_timeout);
  get("shutdown_timeout", options.shutdown_timeout);
  get("heartbeat_timeout", options.heartbeat_timeout);
  get("transport", options.transport);
  get("log_level", options.log_level);
  get("inline_bytes", options.inline_bytes);
  get("backlog_bytes", options.backlog_bytes);
  get("max_message_bytes", options.max_message_bytes);
  get("rank", options.rank);
  get("world_size", options.world_size);
  get("master_address", options.master_address);
  get("master_port", options.master_port);
  get("job_name", options.job_name);
  get("network_interface", options.network_interface);
  get("secret", options.secret);
  get("insecure", options.insecure);
  get("tls", options.tls);
  get("nccl", options.nccl);
  get("nccl_library", options.nccl_library);
  get("trace_directory", options.trace_directory);
  get("flight_record_directory", options.flight_record_directory);
  return options;
}

Runtime launch_at_store(const nb::dict& given, nb::handle store) {
  RuntimeOptions options = options_of(given);
  const auto adapter = std::make_shared<PythonStore>(store, /*is_on_this_thread=*/true);
  options.store = adapter;
  return adapter->use_in([&] { return Runtime::launch(options); });
}

Runtime start_standalone(const nb::dict& given) {
  const RuntimeOptions options = options_of(given);
  const WithoutGil released;
  return Runtime::standalone(options);
}

/// Launches on the calling thread, which MPI may require. `communicator` is a Fortran handle.
Runtime launch_by_mpi(const nb::dict& given, std::optional<int> communicator) {
  const RuntimeOptions options = options_of(given);
  const WithoutGil released;
  return communicator ? detail::launch_on_fortran_communicator(*communicator, options)
                      : Runtime::launch(options);
}

/// Launches on a new thread, so that Ctrl-C can end the wait. The thread then goes on by itself.
Runtime launch_interruptibly(const nb::dict& given) {
  std::packaged_task<Runtime()> task(
      [options = options_of(given)] { return Runtime::launch(options); });
  std::future<Runtime> launched = task.get_future();
  std::thread(std::move(task)).detach();
  wait_interruptibly(TimePoint::max(), [&](TimePoint until) {
    return launched.wait_until(until) == std::future_status::ready;
  });
  return launched.get();
}

nb::object allocate(const Runtime& runtime, std::size_t bytes) {
  auto* const memory = new Allocation(runtime.allocate<std::byte>(bytes));
  return export_array(*memory, owner_of(memory));
}

void shut_down(Runtime& runtime, handle given_timeout, bool has_failed) {
  const std::optional<Timeout> timeout = timeout_of(given_timeout);
  Queue::advance_all();  // Starts the deferred sends whose data is ready, so that they are
                         // delivered.
  const WithoutGil released;
  if (timeout) {
    has_failed ? runtime.shutdown_as_failed(*timeout) : runtime.shutdown(*timeout);
  } else {
    has_failed ? runtime.shutdown_as_failed() : runtime.shutdown();
  }
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.def("launch", launch_interruptibly);
  module.def("launch_at_store", launch_at_store);
  module.def("launch_by_mpi", launch_by_mpi, nb::arg(), nb::arg().none());
  module.def("standalone", start_standalone);
  module.def("is_mpi_running", detail::is_mpi_running);
  module.def("own_address", detail::own_address);
  module.def("add_library_folder", detail::add_library_folder);
  nb::class_<Runtime> runtime(module, "Runtime");
  runtime.def("allocate", allocate)
      .def("world", [](const Runtime& self) { return to_python(self.world()); })
      .def("counters", [](const Runtime& self) { return to_python(self.counters()); })
      .def("flight_record", [](const Runtime& self) { return to_python(self.flight_record()); });
  nb::class_<Metrics>(module, "Metrics")
      .def(nb::init())
      .def("prometheus_text", &Metrics::prometheus_text);
  define_add_to(runtime, &Runtime::counters);
  bind_joining(module, runtime);
  define(runtime, "shutdown", shut_down);
  runtime.def("sleep", [](const Runtime& self, double seconds) {
    return OperationHandle(self.timer().sleep_for(std::chrono::duration<double>(seconds)));
  });
  define(runtime, "transport_to", [](const Runtime& self, const QueuedGroup& group, handle rank) {
    return self.transport_to(group, integer_of(rank, "rank"));
  });
  define(runtime, "transport_reason", [](const Runtime& self, handle rank) {
    return self.transport_reason(integer_of(rank, "rank"));
  });
}

}  // namespace antiphon::python
