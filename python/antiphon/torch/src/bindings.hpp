#pragma once

#include <antiphon/group.hpp>

#include "group_status.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/utils/pybind.h>

namespace antiphon::torch_backend {

namespace py = pybind11;

/// A keyed view of a process group for one DDP hook. Ranks must ask for theirs in the same order.
struct HookGroup {
  /// Throws Python's ValueError if `backend` is not Antiphon's.
  static HookGroup of(c10d::Backend& backend);

  Group group;
  c10::intrusive_ptr<c10d::Backend::Options> options;  ///< The program may change their timeout.
  std::shared_ptr<GroupStatus> status;
};

void bind_backend(py::module_& module);
void bind_ddp_hook(py::module_& module);

}  // namespace antiphon::torch_backend
