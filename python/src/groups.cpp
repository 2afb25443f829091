#include "python/src/define.hpp"

namespace antiphon::python {

void bind_groups(GroupClass& type) {
  type.def_prop_ro("rank", &Group::rank).def_prop_ro("size", &Group::size);
  type.def("abort", &Group::abort);
  define(type, "translate", [](const QueuedGroup& self, handle rank, const QueuedGroup& other) {
    return self.translate(integer_of(rank, "rank"), other);
  });
  // Fails a collective on the other ranks, for a caller that raises the error itself.
  type.def("refuse", [](const QueuedGroup& self, std::string_view reason) {
    const auto fail = [&](const Arguments&) -> Call { reject("{}", reason); };
    self.submit("", CallKind::collective, nb::none(), fail).dismiss_failure();
  });
  // For the torch backend, which is bound with pybind11.
  type.def("address", [](const QueuedGroup& self) {
    return reinterpret_cast<std::uintptr_t>(static_cast<const Group*>(&self));
  });

  define(type, "keyed", [](const QueuedGroup& self, handle given) {
    const auto key = integer_of<std::uint64_t>(given, "key");
    return QueuedGroup(self.keyed(key), self.queue->keyed(key), self.timeout);
  });
  define(type, "with_name", [](const QueuedGroup& self, handle given) {
    std::string name;
    if (!nb::try_cast(given, name)) {
      reject("`name` is {}; expected a str", describe(given));
    }
    return QueuedGroup(self.with_name(name), self.queue, self.timeout);
  });
  type.def("with_timeout", [](const QueuedGroup& self, double seconds) {
    const Timeout timeout = std::chrono::duration<double>(seconds);
    return QueuedGroup(self.with_timeout(timeout), self.queue, timeout);
  });
  type.def("reproducible", [](const QueuedGroup& self) {
    return QueuedGroup(self.reproducible(), self.queue, self.timeout);
  });

  define_collective(type, "split", [](const Arguments&, handle color, handle key) {
    return Call{ANTIPHON_GROUP_METHOD(split),
                color.is_none() ? std::nullopt : std::optional(integer_of(color, "color")),
                integer_of(key, "key")};
  });
  define_collective(type, "duplicate",
                    [](const Arguments&) { return Call{ANTIPHON_GROUP_METHOD(duplicate)}; });
  define_operation(type, "subgroup", [](const Arguments&, handle ranks) {
    return Call{ANTIPHON_GROUP_METHOD(subgroup), integers_of(ranks, "ranks")};
  });
  define_operation(type, "agree", [](const Arguments&, handle ok) {
    return Call{ANTIPHON_GROUP_METHOD(agree), nb::cast<bool>(ok)};
  });
  define_operation(type, "regroup", [](const Arguments&, handle min_size, handle max_size) {
    RegroupOptions limits{.min_size = integer_of(min_size, "min_size")};
    if (!max_size.is_none()) {
      limits.max_size = integer_of(max_size, "max_size");
    }
    return Call{ANTIPHON_GROUP_METHOD(regroup), limits};
  });
  define_operation(type, "sync_state", [](const Arguments& in, handle arrays, handle step) {
    if (!is_list(arrays)) {
      reject("`state` is {}; expected a list of arrays", describe(arrays));
    }
    std::vector<Buffer> state;
    for (const handle array : arrays) {
      state.push_back(in.operation.arrays.add_without_copy(array, "state").first);
    }
    const auto start = [](const Group& group, const CallOptions& options,
                          const std::vector<Buffer>& buffers, std::uint64_t own_step) {
      return sync_state(options.timeout ? group.with_timeout(*options.timeout) : group, buffers,
                        own_step);
    };
    return Call{start, std::move(state), integer_of<std::uint64_t>(step, "step")};
  });
  define_operation(type, "shrink",
                   [](const Arguments&) { return Call{ANTIPHON_GROUP_METHOD(shrink)}; });
  define_operation(type, "next_lost_rank",
                   [](const Arguments&) { return Call{ANTIPHON_GROUP_METHOD(next_lost_rank)}; });
}

}  // namespace antiphon::python
