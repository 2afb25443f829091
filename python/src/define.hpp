#pragma once

#include "python/antiphon/common/group_method.hpp"
#include "python/src/queue.hpp"

// Helpers that define methods whose arguments arrive unconverted, and may be None.

namespace antiphon::python {

using nb::handle;

/// Defines a method. `function` is a lambda without captures.
void define(auto& type, const char* name, auto function) {
  [&]<class Result, class Self, class... Rest>(Result (*pointer)(Self, Rest...)) {
    type.def(name, pointer, (static_cast<void>(sizeof(Rest)), nb::arg().none())...);
  }(+function);
}

/// Defines an operation of a group. Its arguments are those of `function`, and then a timeout.
/// `function` has no captures, and converts its arguments to a `Call`.
void define_operation(GroupClass& type, const char* name, auto function,
                      CallKind kind = CallKind::other) {
  [&]<class... Handles>(Call (*convert)(const Arguments&, Handles...)) {
    const auto method = [=](const QueuedGroup& group, Handles... handles, handle timeout) {
      const auto bound = [&](const Arguments& in) { return convert(in, handles...); };
      return group.submit(name, kind, timeout, std::cref(bound));
    };
    type.def(name, method, (static_cast<void>(sizeof(Handles)), nb::arg().none())...,
             nb::arg().none());
  }(+function);
}

void define_collective(GroupClass& type, const char* name, auto function) {
  define_operation(type, name, function, CallKind::collective);
}

}  // namespace antiphon::python
