#include "backend_operations.hpp"
#include "bindings.hpp"

#include <pybind11/chrono.h>
#include <pybind11/stl.h>

#include <bit>
#include <utility>

// A process group's lifetime and members. `antiphon.torch._membership` makes the library's groups.

namespace antiphon::torch_backend {
namespace {

using std::chrono::milliseconds;

double seconds_of(milliseconds timeout) { return std::chrono::duration<double>(timeout).count(); }

// An older torch lacks some of the methods that this class overrides.
// NOLINTBEGIN(modernize-use-override, readability-identifier-naming)
class Backend final : public BackendOperations {
 public:
  using Pointer = c10::intrusive_ptr<c10d::Backend>;
  using OptionsPointer = c10::intrusive_ptr<Options>;

  /// Needs the GIL. `membership` is a `Membership`.
  Backend(py::object membership, milliseconds timeout, bool is_fault_tolerant)
      : BackendOperations(membership.attr("rank").cast<int>(), membership.attr("size").cast<int>(),
                          timeout),
        is_fault_tolerant_(is_fault_tolerant) {
    adopt(std::move(membership));
  }
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  /// A program need not destroy a group that torch has not registered, such as a merged one.
  ~Backend() override {
    if (is_exiting() || Py_IsInitialized() == 0) {
      membership_.release();
      return;
    }
    try {
      const py::gil_scoped_acquire acquired;
      const py::error_scope current_error;
      if (!is_closed_) {
        const py::gil_scoped_release released;
        shutdown();
      }
      membership_ = {};
    } catch (const std::exception&) {
      membership_.release();  // As in a forked child, which has no use of the group.
    }
  }

  [[nodiscard]] const py::object& membership() const noexcept { return membership_; }

  void abort() override {
    if (const auto own = find_communicator()) {
      own->abort("the program called abort");
    }
    close(/*is_abrupt=*/true);
  }

  /// As Gloo does, waits for the collectives that have been started, each until its own timeout.
  /// If the program has just abandoned a wait, it aborts them instead.
  void shutdown() override {
    const bool is_abrupt = has_abandoned_wait();
    if (!is_abrupt) {
      waitForPendingWorks();
    } else if (const auto own = find_communicator(); own && own->scheduler.earlier_work()) {
      own->abort("its process group was destroyed after an interruption or a timeout");
    }
    close(is_abrupt);
  }

  bool supportsTensorAlloc(c10::DeviceIndex device) override { return device < 0; }

  Tensor allocateTensor(long size, at::TensorOptions options) override {
    if (!options.device().is_cpu() || !isInitialized() || size <= 0) {
      return at::empty({size}, options);
    }
    const py::gil_scoped_acquire acquired;
    const auto bytes = static_cast<std::size_t>(size) * options.dtype().itemsize();
    const auto memory = membership_.attr("allocate")(bytes).cast<Tensor>();
    return at::empty({0}, options).set_(memory.storage());
  }

#if ANTIPHON_TORCH_VERSION >= 209
  bool supportsSplitting() const override { return true; }

  /// Every rank calls it. A rank that is not among `ranks` gets null.
  Pointer split(const c10::intrusive_ptr<c10d::Store>& /*store*/, const std::vector<int>& ranks,
                const OptionsPointer& options) override {
    if (std::ranges::find(ranks, rank_) == ranks.end()) {
      return nullptr;
    }
    return make_child("subgroup", options->timeout, options->group_name, ranks);
  }

  Pointer merge(const c10::intrusive_ptr<c10d::Store>& store, const OptionsPointer& options,
                const int& rank, const int& size) override {
    return make_child("launch", options->timeout, store, rank, size);
  }
#endif

  bool supportsShrinking() const { return true; }

  /// Only the ranks that stay call it. torch itself destroys or aborts the old group.
  Pointer shrink(const std::vector<std::int64_t>& excluded, int /*flags*/,
                 const OptionsPointer& options) {
    return make_child("shrink", (options ? options : getBackendOptions())->timeout, excluded);
  }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }

  c10d::ReconfigureHandle get_reconfigure_handle() const override {
    const py::gil_scoped_acquire acquired;
    return membership_.attr("handle")().cast<std::string>();
  }

  /// Blocks until the new group exists. After a failure, the group is unchanged.
  WorkPointer reconfigure(const c10d::ReconfigureOptions& options) override {
    std::vector<std::string> handles;
    std::visit([&](const auto& given) { handles.assign(given.begin(), given.end()); },
               options.handles);
    if (!std::holds_alternative<std::vector<std::string>>(options.handles)) {
      std::ranges::sort(handles);
    }
    const double seconds = seconds_of(options.timeout.value_or(getBackendOptions()->timeout));
    {
      const py::gil_scoped_acquire acquired;
      py::object next = membership_.attr("reconfigure")(options.uuid, handles, seconds);
      close(/*is_abrupt=*/true);
      rank_ = next.attr("rank").cast<int>();
      size_ = next.attr("size").cast<int>();
      is_fault_tolerant_ = true;
      adopt(std::move(next));
    }
    return completed_work("antiphon:reconfigure");
  }
#endif

 private:
  /// Needs the GIL.
  void adopt(py::object membership) {
    membership_ = std::move(membership);
    is_closed_ = false;
    // The group comes as a pointer, since pybind11 does not know the types of `antiphon._core`.
    const auto address = membership_.attr("group_pointer").cast<std::uintptr_t>();
    if (const auto* const group = std::bit_cast<const Group*>(address)) {
      set_members(*group, membership_.attr("global_ranks").cast<std::vector<int>>(),
                  is_fault_tolerant_);
    }
  }

  /// Calls that method of `Membership`, and makes a backend for its result.
  Pointer make_child(const char* method, milliseconds timeout, const auto&... arguments) {
    const py::gil_scoped_acquire acquired;
    return c10::make_intrusive<Backend>(membership_.attr(method)(arguments..., seconds_of(timeout)),
                                        timeout, is_fault_tolerant_);
  }

  /// With `is_abrupt`, the shutdown of the runtime does not wait for other ranks.
  void close(bool is_abrupt) {
    if (!is_closed_.exchange(true)) {
      if (const auto own = find_communicator()) {
        own->status->watchdog->stop();
      }
      const py::gil_scoped_acquire acquired;
      membership_.attr("close")(is_abrupt);
    }
  }

  py::object membership_;
  bool is_fault_tolerant_;  ///< The program recovers from failures, as with torchft.
  std::atomic<bool> is_closed_ = false;
};
// NOLINTEND(modernize-use-override, readability-identifier-naming)

}  // namespace

HookGroup HookGroup::of(c10d::Backend& backend) {
  auto* const own = dynamic_cast<Backend*>(&backend);
  if (own == nullptr) {
    throw py::value_error("the model's process group has the backend " + backend.getBackendName() +
                          ", not antiphon");
  }
  const auto communicator = own->communicator();
  return {own->new_key(*communicator), own->getBackendOptions(), communicator->status};
}

void bind_backend(py::module_& module) {
  // Up to version 2.13, `split_group` makes a deep copy of the options.
  py::class_<BackendOptions, c10d::Backend::Options, c10::intrusive_ptr<BackendOptions>>(module,
                                                                                         "Options")
      .def("__deepcopy__", [](const BackendOptions& self, const py::dict& /*memo*/) {
        return c10::make_intrusive<BackendOptions>(self);
      });
  const auto make = [](py::object membership, milliseconds timeout, bool is_fault_tolerant) {
    return c10::make_intrusive<Backend>(std::move(membership), timeout, is_fault_tolerant);
  };
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init(make), py::arg("membership"), py::arg("timeout"),
           py::arg("is_fault_tolerant") = false)
      .def("get_error", &Backend::getError)  // torch binds it only from version 2.14.
      .def_property_readonly("membership", &Backend::membership)
      .def_property_readonly("options", &Backend::getBackendOptions)
      // With `device_id`, torch calls this on the ranks outside a new group, as NCCL needs.
      .def("perform_nocolor_split", [](const Backend& /*self*/, const py::object& /*device*/) {});
}

}  // namespace antiphon::torch_backend
