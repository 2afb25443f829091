#include "python/src/export.hpp"
#include "python/src/numbers.hpp"
#include "python/src/queue.hpp"

#if ANTIPHON_WITH_MPI
#include <antiphon/mpi.hpp>
#endif

#include <future>
#include <sstream>
#include <thread>

namespace antiphon::python {
namespace {

/// It is called only on the thread that launches, which is Python's.
class StoreInPython final : public Store {
 public:
  explicit StoreInPython(nb::handle store) : store_(store) {}

  bool insert(const std::string& key, const std::string& value) override {
    return call([&] {
      return nb::cast<bool>(store_.attr("insert")(key, nb::bytes(value.data(), value.size())));
    });
  }

  std::optional<std::string> get(const std::string& key) override {
    return call([&] {
      const auto value = nb::cast<std::optional<nb::bytes>>(store_.attr("get")(key));
      return value ? std::optional<std::string>(std::in_place, value->c_str(), value->size())
                   : std::nullopt;
    });
  }

  std::string local_address() override {
    return call([&] {
      return nb::hasattr(store_, "local_address")
                 ? nb::cast<std::string>(store_.attr("local_address")())
                 : "";
    });
  }

  /// What the store raised first, such as a KeyboardInterrupt.
  std::exception_ptr raised;

 private:
  template <class Call>
  std::invoke_result_t<Call> call(Call function) {
    const PyGILState_STATE before = outlasting_python(PyGILState_Ensure);
    const auto restore = [](const PyGILState_STATE* state) { PyGILState_Release(*state); };
    const std::unique_ptr<const PyGILState_STATE, decltype(restore)> acquired(&before);
    try {
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
      }
      return outlasting_python(function);
    } catch (const nb::python_error&) {
      raised = raised ? raised : std::current_exception();
      throw Error(ErrorCode::exception, "launch", "the store has raised an exception");
    } catch (const nb::cast_error&) {
      refuse(
          "`store` has returned a wrong type: `insert` gives a bool, `get` bytes or None, and "
          "`local_address` a str");
    }
  }

  nb::handle store_;
};

/// `given` has been checked by the Python side, which gives choices as numbers and text as bytes.
RuntimeOptions options_of(const nb::dict& given) {
  const auto get = [&]<class T>(const char* name, std::optional<T>& field) {
    if (!given.contains(name)) {
      field.reset();
    } else if constexpr (std::same_as<T, std::string>) {
      const auto bytes = nb::cast<nb::bytes>(given[name]);
      field.emplace(bytes.c_str(), bytes.size());
    } else if constexpr (std::is_enum_v<T>) {
      field = static_cast<T>(nb::cast<int>(given[name]));
    } else {
      field = nb::cast<T>(given[name]);
    }
    return field;
  };
  RuntimeOptions options;
  Seconds seconds;
  options.timeout = timeout_of(get("timeout", seconds));
  options.launch_timeout = timeout_of(get("launch_timeout", seconds));
  options.shutdown_timeout = timeout_of(get("shutdown_timeout", seconds));
  options.heartbeat_timeout = timeout_of(get("heartbeat_timeout", seconds));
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
  return options;
}

Runtime launch_at_store(const nb::dict& given, nb::handle store) {
  RuntimeOptions options = options_of(given);
  const auto adapter = std::make_shared<StoreInPython>(store);
  options.store = adapter;
  try {
    const WithoutGil released;
    return Runtime::launch(options);
  } catch (const Error&) {
    std::rethrow_exception(adapter->raised ? adapter->raised : std::current_exception());
  }
}

/// The MPI library that this build was compiled for. It makes no call, which could go to another.
std::optional<std::string> mpi_library() {
#if !ANTIPHON_WITH_MPI
  return std::nullopt;
#elif defined(OPEN_MPI)
  return fmt::format("Open MPI {}.{}.{}", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                     OMPI_RELEASE_VERSION);
#elif defined(MPICH_VERSION)
  return "MPICH " MPICH_VERSION;
#else
  return "an MPI library of unknown name";
#endif
}

/// Whether the MPI library that this module calls is between MPI_Init and MPI_Finalize.
bool is_mpi_running() {
  int is_initialised = 0;
  int is_finalised = 0;
#if ANTIPHON_WITH_MPI
  MPI_Initialized(&is_initialised);
  MPI_Finalized(&is_finalised);
#endif
  return is_initialised != 0 && is_finalised == 0;
}

/// On the calling thread, which MPI may insist on. `communicator` is a Fortran handle.
Runtime launch_by_mpi(const nb::dict& given, std::optional<int> communicator) {
  const RuntimeOptions options = options_of(given);
  const WithoutGil released;
  if (!communicator) {
    return Runtime::launch(options);
  }
#if ANTIPHON_WITH_MPI
  return launch(MPI_Comm_f2c(*communicator), options);
#else
  throw Error(ErrorCode::unsupported, "launch", "`comm` needs MPI, and this build has none");
#endif
}

/// On a thread of its own, which Ctrl-C leaves behind.
Runtime launch_attentively(const nb::dict& given) {
  std::packaged_task<Runtime()> task(
      [options = options_of(given)] { return Runtime::launch(options); });
  std::future<Runtime> launched = task.get_future();
  std::thread(std::move(task)).detach();
  wait_attentively(TimePoint::max(), [&](TimePoint until) {
    return launched.wait_until(until) == std::future_status::ready;
  });
  return launched.get();
}

nb::object allocate(const Runtime& runtime, std::size_t bytes) {
  auto* const memory = new Allocation(runtime.allocate<std::byte>(bytes));
  const nb::capsule owner(
      memory, [](void* own) noexcept { delete static_cast<Allocation<std::byte>*>(own); });
  return export_array(*memory, owner);
}

nb::list flight_record(const Runtime& runtime) {
  nb::list records;
  for (const OperationRecord& each : runtime.flight_record()) {
    records.append(nb::make_tuple(each.call, each.operation, each.key, each.number,
                                  std::chrono::duration<double>(each.duration).count(),
                                  each.pending,
                                  each.error ? python_error_for(*each.error) : nb::none(),
                                  (std::ostringstream() << each).str()));
  }
  return records;
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.def("launch", launch_attentively);
  module.def("launch_at_store", launch_at_store);
  module.def("launch_by_mpi", launch_by_mpi, nb::arg(), nb::arg().none());
  module.def("mpi_library", mpi_library);
  module.def("is_mpi_running", is_mpi_running);
  nb::class_<Runtime> runtime(module, "Runtime");
  runtime.def("world", &Runtime::world)
      .def("allocate", allocate)
      .def("flight_record", flight_record)
      .def("counters", [](const Runtime& self) {
        const Counters all = self.counters();
        return nb::make_tuple(all.operations_started, all.operations_succeeded,
                              all.operations_failed, all.frames_sent, all.frames_received,
                              all.bytes_sent, all.bytes_received, all.unmatched_messages,
                              all.unmatched_bytes, all.send_stalls, all.ranks_lost,
                              all.nccl_operations);
      });
  define(
      runtime, "transport_to", +[](const Runtime& self, nb::handle rank) {
        return self.transport_to(integer_of<int>(rank, "rank"));
      });
  define(
      runtime, "transport_reason", +[](const Runtime& self, nb::handle rank) {
        return self.transport_reason(integer_of<int>(rank, "rank"));
      });
  define(
      runtime, "shutdown", +[](Runtime& self, Seconds timeout, bool has_failed) {
        Queue::advance_all();  // A deferred send whose data is ready is delivered too.
        const WithoutGil released;
        if (timeout) {
          has_failed ? self.shutdown_as_failed(*timeout_of(timeout))
                     : self.shutdown(*timeout_of(timeout));
        } else {
          has_failed ? self.shutdown_as_failed() : self.shutdown();
        }
      });
}

}  // namespace antiphon::python
