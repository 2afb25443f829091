#pragma once

#include <antiphon/metrics.hpp>

#include "python/src/define.hpp"

#include <nanobind/stl/map.h>

namespace antiphon::python {

/// Defines `add_to(metrics, labels)`, which adds the result of `read(self)`.
template <class Self, class Read>
void define_add_to(nanobind::class_<Self>& type, Read read) {
  type.def("add_to", [read](Self& self, Metrics& metrics, const Metrics::Labels& labels) {
    metrics.add(std::invoke(read, self), labels);
  });
}

}  // namespace antiphon::python
