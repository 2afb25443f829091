#include "python/src/export.hpp"
#include "python/src/submit.hpp"

namespace antiphon::python {
namespace {

using nb::handle;

/// None stands for any rank.
SourceFilter sources_of(handle given) {
  if (given.is_none()) {
    return any_source;
  }
  return is_list(given) ? SourceFilter(integers_of<int>(given, "source"))
                        : SourceFilter(integer_of<int>(given, "source"));
}

Tag tag_of(handle given) { return Tag{integer_of<std::uint64_t>(given, "tag")}; }

/// None stands for any tag.
TagFilter tags_of(handle given) { return given.is_none() ? any_tag : TagFilter(tag_of(given)); }

/// Gives the fields of the Python side's classes.
struct Fields {
  nb::object operator()(const Status& status) const {
    return nb::make_tuple(status.source, status.tag.value, status.count);
  }

  nb::object operator()(const Envelope& found) const {
    return nb::make_tuple(found.source, found.tag.value, found.count, to_string(found.type),
                          found.part_count);
  }

  nb::object operator()(Message received) const {
    auto* const message = new Message(std::move(received));
    const nb::capsule owner(message, [](void* own) noexcept { delete static_cast<Message*>(own); });
    nb::list arrays;
    for (const Buffer& part : message->parts()) {
      arrays.append(export_array(part, owner));
    }
    return nb::make_tuple(message->source(), message->tag().value, nb::tuple(arrays));
  }

  nb::object operator()(std::optional<Message> message) const {
    return message ? (*this)(std::move(*message)) : nb::none();
  }

  nb::object operator()(const std::vector<Status>& statuses) const {
    nb::list list;
    std::ranges::for_each(statuses, [&](const Status& status) { list.append((*this)(status)); });
    return list;
  }
};

Call convert_send(Arguments& in, handle data, handle given_to, handle given_tag) {
  const int to = in.destinations.emplace_back(integer_of<int>(given_to, "to"));
  const Tag tag = tag_of(given_tag);
  if (!is_list(data)) {
    const Buffer buffer = in.array(data, Loans::Use::read, "data");
    return [=](const Group& group, const CallOptions& options) {
      return group.send(buffer, to, tag, options);
    };
  }
  Parts parts;
  for (const handle part : data) {
    parts.add(in.array(part, Loans::Use::read, "data"));
  }
  return [=](const Group& group, const CallOptions& options) {
    return group.send(parts, to, tag, options);
  };
}

Call convert_receive(Arguments& in, handle data, handle source, handle tag) {
  return {[buffer = in.array(data, Loans::Use::write, "data"), from = sources_of(source),
           tags = tags_of(tag)](const Group& group, const CallOptions& options) {
            return group.recv(buffer, from, tags, options);
          },
          Fields()};
}

/// Each send and receive is a tuple of its data, its peer and its tag.
Call convert_batch(Arguments& in, handle sends, handle receives) {
  Batch batch;
  for (const handle send : sends) {
    const int to = in.destinations.emplace_back(integer_of<int>(send[1], "to"));
    batch.send(in.array(send[0], Loans::Use::read, "data"), to, tag_of(send[2]));
  }
  for (const handle receive : receives) {
    batch.recv(in.array(receive[0], Loans::Use::write, "data"), sources_of(receive[1]),
               tags_of(receive[2]));
    in.is_batch = true;
  }
  return {[=](const Group& group, const CallOptions& options) {
            return group.batch_send_recv(batch, options);
          },
          Fields()};
}

template <auto Method>
Call convert_match(Arguments& /*in*/, handle source, handle tag) {
  return {[from = sources_of(source), tags = tags_of(tag)](const Group& group,
                                                           const CallOptions& options) {
            return (group.*Method)(from, tags, options);
          },
          Fields()};
}

}  // namespace

void bind_messages(nb::module_& module, GroupClass& type) {
  module.attr("NO_RANK") = no_rank;
  define_operation(type, "send", CallKind::other, convert_send);
  define_operation(type, "recv", CallKind::other, convert_receive);
  define_operation(type, "batch_send_recv", CallKind::other, convert_batch);
  define_operation(type, "recv_message", CallKind::other, convert_match<&Group::recv_message>);
  define_operation(type, "probe", CallKind::other, convert_match<&Group::probe>);
  define_operation(type, "discard", CallKind::other, convert_match<&Group::discard>);
  define(
      type, "recv_stream", +[](const Group& self, handle source, handle tag, handle timeout) {
        return self.recv_stream(sources_of(source), tags_of(tag), {.timeout = timeout_of(timeout)});
      });
  nb::class_<MessageStream>(module, "MessageStream")
      .def("next",
           [](const MessageStream& stream) {
             finish_watched_requests();  // A cancelled receive gives its message back first.
             return Pending(stream.next(), {}, Fields());
           })
      .def("stop", &MessageStream::stop);
}

}  // namespace antiphon::python
