#pragma once

#include "python/src/numbers.hpp"
#include "python/src/pending.hpp"

namespace antiphon::python {

/// What the conversion of a call's arguments collects.
struct Arguments {
  Buffer array(nb::handle object, Loans::Use use, std::string_view name) {
    return loans.add(object, use, name);
  }

  const Group& group;
  Loans& loans;
  std::vector<int> destinations;  ///< Of its sends.
  bool is_batch = false;          ///< Whether it is a batch with receives.
};

/// Whether a call takes a turn among the collectives of its group.
enum class CallKind : bool { other, collective };

/// Submits the call that `convert` returns. If that throws, the future fails, and a collective
/// still takes its turn, so that it fails on the other ranks too.
Pending submit(const QueuedGroup& group, const char* name, CallKind kind, nb::handle timeout,
               const std::function<Call(Arguments&)>& convert);

/// Defines an operation of a group. Its arguments are those of `convert`, and then a timeout.
template <class... Handles>
void define_operation(GroupClass& type, const char* name, CallKind kind,
                      Call (*convert)(Arguments&, Handles...)) {
  type.def(
      name,
      [name, kind, convert](const QueuedGroup& group, Handles... all, nb::handle timeout) {
        const auto bound = [&](Arguments& in) { return convert(in, all...); };
        return submit(group, name, kind, timeout, std::cref(bound));
      },
      (static_cast<void>(sizeof(Handles)), nb::arg().none())..., nb::arg().none());
}

template <class... Handles>
void define_collective(GroupClass& type, const char* name,
                       Call (*convert)(Arguments&, Handles...)) {
  define_operation(type, name, CallKind::collective, convert);
}

inline bool is_list(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

}  // namespace antiphon::python
