#include "python/src/define.hpp"

namespace antiphon::python {
namespace {

/// None stands for any rank.
SourceFilter sources_of(handle given) {
  if (given.is_none()) {
    return any_source;
  }
  return is_list(given) ? SourceFilter(integers_of(given, "source"))
                        : SourceFilter(integer_of(given, "source"));
}

Tag tag_of(handle given) { return Tag{integer_of<std::uint64_t>(given, "tag")}; }

/// None stands for any tag.
TagFilter tags_of(handle given) { return given.is_none() ? any_tag : TagFilter(tag_of(given)); }

Call convert_send(const Arguments& in, handle data, handle given_to, handle given_tag) {
  const int to = in.operation.destinations.emplace_back(integer_of(given_to, "to"));
  const Tag tag = tag_of(given_tag);
  if (!is_list(data)) {
    return Call{ANTIPHON_GROUP_METHOD(send), in.array(data, Access::read, "data"), to, tag};
  }
  return Call{ANTIPHON_GROUP_METHOD(send), in.operation.arrays.add_parts(data, "data"), to, tag};
}

Call convert_receive(const Arguments& in, handle data, handle source, handle tag) {
  return Call{ANTIPHON_GROUP_METHOD(recv), in.array(data, Access::write, "data"),
              sources_of(source), tags_of(tag)};
}

/// Each send and receive is a tuple of its data, its peer and its tag.
Call convert_batch(const Arguments& in, handle sends, handle receives) {
  Batch batch;
  for (const handle send : sends) {
    const int to = in.operation.destinations.emplace_back(integer_of(send[1], "to"));
    batch.send(in.array(send[0], Access::read, "data"), to, tag_of(send[2]));
  }
  for (const handle receive : receives) {
    batch.recv(in.array(receive[0], Access::write, "data"), sources_of(receive[1]),
               tags_of(receive[2]));
    in.operation.is_batch_with_receives = true;
  }
  return Call{ANTIPHON_GROUP_METHOD(batch_send_recv), std::move(batch)};
}

/// Defines an operation whose only arguments are a source and a tag.
template <class Method>
void define_matching(GroupClass& type, const char* name, Method /*method*/) {
  define_operation(type, name, [](const Arguments&, handle source, handle tag) {
    return Call{Method(), sources_of(source), tags_of(tag)};
  });
}

}  // namespace

void bind_messages(nb::module_& module, GroupClass& type) {
  module.attr("NO_RANK") = no_rank;
  define_operation(type, "send", convert_send);
  define_operation(type, "recv", convert_receive);
  define_operation(type, "batch_send_recv", convert_batch);
  define_matching(type, "recv_message", ANTIPHON_GROUP_METHOD(recv_message));
  define_matching(type, "probe", ANTIPHON_GROUP_METHOD(probe));
  define_matching(type, "discard", ANTIPHON_GROUP_METHOD(discard));
  define(type, "recv_stream", [](const QueuedGroup& self, handle from, handle tag, handle timeout) {
    return self.recv_stream(sources_of(from), tags_of(tag), {.timeout = timeout_of(timeout)});
  });
  nb::class_<MessageStream>(module, "MessageStream")
      .def("stop", &MessageStream::stop)
      .def("next", [](const MessageStream& stream) {
        Operation::finish_watched();  // A cancelled receive requeues its message first.
        return OperationHandle(stream.next());
      });
}

}  // namespace antiphon::python
