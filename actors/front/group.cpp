#include <antiphon/group.hpp>

#include "actors/front/arguments.hpp"
#include "actors/front/call.hpp"

#include <fmt/core.h>

#include <utility>

namespace antiphon {
namespace {

using detail::Call;

template <class Fill>
Future<void> start_collective(const Group& group, CollectiveKind kind, const CallOptions& options,
                              Fill fill) {
  return Call::start<CollectiveOperation, void>(
      group, name_of(kind), options, [&](CollectiveOperation& collective) {
        fill(collective);
        collective.signature.kind = kind;
        collective.signature.shape = {collective.output.count(), collective.output.type()};
      });
}

template <class T>
Future<T> start_receive(const Group& group, const char* name, const std::optional<Buffer>& data,
                        SourceFilter from, TagFilter tag, const CallOptions& options) {
  return Call::start<ReceiveOperation, T>(group, name, options, [&](ReceiveOperation& receive) {
    if (data) {
      check_buffer("data", *data);
    }
    receive.buffer = data;
    receive.tag = tag;
    receive.from = checked_sources(std::move(from), group.size());
    // A server may rightly wait for its next request for ever.
    if (receive.from.ranks().size() != 1) {
      receive.timeout = options.timeout.value_or(no_timeout);
    }
  });
}

}  // namespace

Group::Group(std::shared_ptr<detail::Engine> engine) noexcept
    : engine_(std::move(engine)), timeout_(engine_->settings().timeout) {}

int Group::rank() const noexcept { return engine_->rank(); }
int Group::size() const noexcept { return engine_->size(); }

Group Group::keyed(std::uint64_t key) const noexcept {
  Group view = *this;
  view.context_ = keyed_context(context_, key);
  view.key_ = key;
  return view;
}

Group Group::with_timeout(Timeout timeout) const noexcept {
  Group view = *this;
  view.timeout_ = timeout;
  return view;
}

Future<void> Group::all_reduce_into(const Buffer& output, const ConstBuffer& input,
                                    const ReduceOp& op, const CallOptions& options) const {
  return start_collective(*this, CollectiveKind::all_reduce, options,
                          [&](CollectiveOperation& collective) {
                            check_output_and_input(output, input);
                            check_reduction(op, output.type());
                            collective.output = output;
                            collective.input = input;
                            collective.reduction = op;
                            collective.signature.reduction = op.op();
                          });
}

Future<void> Group::broadcast(const Buffer& data, int root, const CallOptions& options) const {
  return start_collective(*this, CollectiveKind::broadcast, options,
                          [&](CollectiveOperation& collective) {
                            check_buffer("data", data);
                            check_rank("root", root, size());
                            collective.output = data;
                            collective.input = data;
                            collective.signature.root = root;
                          });
}

Future<void> Group::barrier(const CallOptions& options) const {
  return start_collective(*this, CollectiveKind::barrier, options, [](CollectiveOperation&) {});
}

Future<void> Group::send_parts(std::span<const ConstBuffer> parts, int to, Tag tag,
                               const CallOptions& options) const {
  return Call::start<SendOperation, void>(*this, "send", options, [&](SendOperation& send) {
    check_rank("to", to, size());
    if (parts.empty() || parts.size() > Parts::max_count) {
      throw failure(ErrorCode::invalid_argument,
                    fmt::format("`parts` has {} parts; a message has 1 to {}", parts.size(),
                                Parts::max_count));
    }
    for (const ConstBuffer& part : parts) {
      check_buffer(parts.size() == 1 ? "data" : "parts", part);
      send.bytes += part.size_bytes();
    }
    send.parts.assign(parts.begin(), parts.end());
    send.to = to;
    send.tag = tag;
  });
}

Future<void> Group::send(Parts parts, int to, Tag tag, const CallOptions& options) const {
  Future<void> sent = send_parts(parts.buffers(), to, tag, options);
  return parts.owns_data() ? sent.then([owned = std::move(parts)] {}) : std::move(sent);
}

Future<Status> Group::recv(const Buffer& data, SourceFilter from, TagFilter tag,
                           const CallOptions& options) const {
  return start_receive<Status>(*this, "recv", data, std::move(from), tag, options);
}

Future<Message> Group::recv_message(SourceFilter from, TagFilter tag,
                                    const CallOptions& options) const {
  return start_receive<Message>(*this, "recv_message", std::nullopt, std::move(from), tag, options);
}

}  // namespace antiphon
