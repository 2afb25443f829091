#include "python/src/submit.hpp"

namespace antiphon::python {
namespace {

using nb::handle;

void bind_views(GroupClass& type) {
  define(
      type, "keyed", +[](const QueuedGroup& self, handle given) {
        const auto key = integer_of<std::uint64_t>(given, "key");
        return QueuedGroup(self.keyed(key), self.queue->keyed(key), self.timeout);
      });
  define(
      type, "with_name", +[](const QueuedGroup& self, handle given) {
        std::string name;
        if (!nb::try_cast(given, name)) {
          refuse("`name` is {}; expected a str", describe(given));
        }
        return QueuedGroup(self.with_name(name), self.queue, self.timeout);
      });
  type.def("with_timeout",
           [](const QueuedGroup& self, double seconds) {
             const Timeout timeout = std::chrono::duration<double>(seconds);
             return QueuedGroup(self.with_timeout(timeout), self.queue, timeout);
           })
      .def("reproducible", [](const QueuedGroup& self) {
        return QueuedGroup(self.reproducible(), self.queue, self.timeout);
      });
}

void bind_new_groups(GroupClass& type) {
  define_collective(
      type, "split", +[](Arguments& /*in*/, handle given_color, handle given_key) -> Call {
        const auto color = given_color.is_none()
                               ? std::nullopt
                               : std::optional(integer_of<int>(given_color, "color"));
        const int key = integer_of<int>(given_key, "key");
        return [=](const Group& group, const CallOptions& options) {
          return group.split(color, key, options);
        };
      });
  define_collective(
      type, "duplicate", +[](Arguments& /*in*/) -> Call {
        return
            [](const Group& group, const CallOptions& options) { return group.duplicate(options); };
      });
  define_operation(
      type, "subgroup", CallKind::other, +[](Arguments& /*in*/, handle given) -> Call {
        return [ranks = integers_of<int>(given, "ranks")](const Group& group,
                                                          const CallOptions& options) {
          return group.subgroup(ranks, options);
        };
      });
  define_operation(
      type, "shrink", CallKind::other, +[](Arguments& /*in*/) -> Call {
        return [](const Group& group, const CallOptions& options) { return group.shrink(options); };
      });
}

}  // namespace

void bind_groups(GroupClass& type) {
  bind_views(type);
  bind_new_groups(type);
  type.def(nb::init<const Group&>())
      .def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def("abort", &Group::abort)
      // For a caller that raises the error itself.
      .def("refuse",
           [](const QueuedGroup& self, std::string_view reason) {
             submit(self, "", CallKind::collective, nb::none(), [&](Arguments& /*in*/) -> Call {
               refuse("{}", reason);
             }).dismiss_failure();
           })
      // For the backend of torch, which is bound by another library.
      .def("address", [](const Group& self) { return reinterpret_cast<std::uintptr_t>(&self); });
  define(
      type, "translate", +[](const Group& self, handle rank, const Group& other) {
        return self.translate(integer_of<int>(rank, "rank"), other);
      });
  define_operation(
      type, "next_lost_rank", CallKind::other, +[](Arguments& /*in*/) -> Call {
        return {[](const Group& group, const CallOptions& options) {
                  return group.next_lost_rank(options);
                },
                [](const LostRank& loss) {
                  return nb::make_tuple(loss.rank, loss.exited, loss.reason);
                }};
      });
}

}  // namespace antiphon::python
