#include <antiphon/rpc.hpp>

#include "python/src/dispatcher.hpp"
#include "python/src/server.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <stop_token>

namespace antiphon::python {

nb::object to_python(const rpc::Peer& peer) {
  return call_python("antiphon.rpc", "Peer", peer.id, peer.name, peer.rank);
}

nb::object to_python(const rpc::CallStatistics& calls) {
  const auto seconds = [](std::chrono::duration<double> length) { return length.count(); };
  nb::dict buckets;
  for (std::size_t bucket = 0; bucket < rpc::LatencyHistogram::bucket_count; ++bucket) {
    if (const std::uint64_t count = calls.latency.buckets()[bucket]; count > 0) {
      buckets[nb::float_(seconds(rpc::LatencyHistogram::upper_bound(bucket)))] = count;
    }
  }
  return call_python(
      "antiphon.rpc", "CallStatistics", calls.pending, calls.succeeded, calls.not_executed,
      calls.unknown, calls.handler_failed, calls.request_bytes, calls.reply_bytes,
      call_python("antiphon.rpc", "LatencyHistogram", buckets, seconds(calls.latency.sum())));
}

nb::object to_python(const rpc::Statistics& statistics) {
  nb::dict by_method;
  for (const auto& [method, calls] : statistics.by_method) {
    by_method[nb::int_(method.value)] = to_python(calls);
  }
  nb::dict by_peer;
  for (const auto& [peer, calls] : statistics.by_peer) {
    by_peer[to_python(peer)] = to_python(calls);
  }
  return call_python("antiphon.rpc", "Statistics", to_python(statistics.total), by_method, by_peer);
}

namespace {

/// A call that a Python handler is to answer.
struct IncomingCall {
  using StopCallback = std::optional<std::stop_callback<std::function<void()>>>;

  explicit IncomingCall(rpc::Request taken) : request(std::move(taken)) {}

  /// Sends `arrays` without a copy, and keeps them until the library has released the reply.
  void reply(handle arrays) {
    const auto borrowed = share_with_library(BorrowedArrays());
    const Parts parts = hang_if_finalizing([&] { return borrowed->add_parts(arrays, "reply"); });
    borrowed->copy_in();
    rpc::Reply result;
    for (const ConstBuffer& part : parts.buffers()) {
      result.add(part, borrowed);
    }
    promise.set_value(std::move(result));
    on_cancel.reset();
  }

  void fail(std::string_view code, std::string reason) {
    promise.set_error(Error(code_named(code), "", std::move(reason)));
    on_cancel.reset();
  }

  /// Has the dispatcher call `callback()` if the call is cancelled before it is answered.
  void notify_cancel(nb::object callback) {
    on_cancel.emplace(request.stop_token(), [shared = share_with_library(std::move(callback))] {
      post([shared] { return nb::make_tuple(*shared); });
    });
  }

  rpc::Request request;
  Promise<rpc::Reply> promise;
  StopCallback on_cancel;
  StopCallback on_close;
};

/// A server whose handlers only pass their calls to the dispatcher.
class PythonServer : public Closable<rpc::Server> {
 public:
  /// The dispatcher calls `on_call(call, method, message, peer, deadline)` and
  /// `on_disconnect(peer)`. `where` is a `Listener` or a `Group`.
  template <class Where>
  PythonServer(const Where& where, const nb::dict& given, nb::object on_call,
               nb::object on_disconnect)
      : on_call_(share_with_library(std::move(on_call))) {
    rpc::ServerOptions options;
    read_option(given, "max_in_flight_per_client", options.max_in_flight_per_client);
    read_option(given, "max_request_bytes", options.max_request_bytes);
    read_option(given, "secret", options.secret);
    if (!on_disconnect.is_none()) {
      options.on_disconnect = posting<rpc::Peer>(std::move(on_disconnect));
    }
    const WithoutGil released;
    open(where.serve(options));
  }

  void on(std::uint32_t method) {
    const auto handler = [on_call = on_call_, closed = closed()](rpc::Request request) {
      const auto call = std::make_shared<IncomingCall>(std::move(request));
      // A cancelled call counts against its client's limit until the Python handler has ended.
      call->promise.on_cancel([weak = std::weak_ptr(call), closed] {
        if (const auto cancelled = weak.lock()) {
          cancelled->on_close.emplace(closed, [&promise = cancelled->promise] {
            promise.set_error(Error(ErrorCode::cancelled, "handler", "the server has been closed"));
          });
        }
      });
      Future<rpc::Reply> reply = call->promise.get_future();
      post([on_call, call] {
        rpc::Request& taken = call->request;
        const std::chrono::duration<double> deadline = taken.deadline().time_since_epoch();
        return nb::make_tuple(*on_call, call, taken.method().value,
                              to_python(std::move(taken.message())), to_python(taken.peer()),
                              taken.deadline() == TimePoint::max() ? HUGE_VAL : deadline.count());
      });
      return reply;
    };
    use([&](rpc::Server& server) { server.on(rpc::Method(method), handler); });
  }

 private:
  std::shared_ptr<nb::object> on_call_;
};

/// Without a `reply` array, the result is a message.
OperationHandle start_call(const rpc::Channel& channel, handle reply, handle method, handle data,
                           handle timeout) {
  const char* const name = reply.is_valid() ? "call_into" : "call";
  return start_operation(name, CallOutcome::not_executed, [&](BorrowedArrays& arrays) {
    const CallOptions options{.timeout = timeout_of(timeout)};
    const rpc::Method number(integer_of<std::uint32_t>(method, "method"));
    const Buffer into = reply.is_valid() ? arrays.add(reply, Access::write, "reply") : Buffer();
    Parts request = arrays.add_parts(data, "data");
    arrays.copy_in();
    return reply.is_valid()
               ? AnyFuture(channel.call_into(into, number, std::move(request), options))
               : AnyFuture(channel.call(number, std::move(request), options));
  });
}

void bind_channel(nb::module_& module) {
  nb::class_<rpc::Channel> type(module, "Channel");
  type.def_static("connect",
                  [](const Runtime& runtime, std::string_view address, const nb::dict& given) {
                    rpc::ChannelOptions options;
                    read_option(given, "name", options.name);
                    read_option(given, "secret", options.secret);
                    read_option(given, "timeout", options.timeout);
                    read_option(given, "wait_for_server", options.wait_for_server);
                    const WithoutGil released;
                    return runtime.connect(address, options);
                  });
  type.def_static(
      "to_rank",
      [](const QueuedGroup& group, handle rank) { return group.channel(integer_of(rank, "rank")); },
      nb::arg(), nb::arg().none());
  define(type, "call", [](const rpc::Channel& self, handle method, handle data, handle timeout) {
    return start_call(self, {}, method, data, timeout);
  });
  define(type, "call_into", start_call);
  type.def("status", [](const rpc::Channel& self) {
    const rpc::ChannelStatus status = self.status();
    return nb::make_tuple(status.is_connected, status.restarts, status.transport);
  });
  type.def("statistics", [](const rpc::Channel& self) { return to_python(self.statistics()); });
  define_add_to(type, &rpc::Channel::statistics);
}

}  // namespace

void bind_rpc(nb::module_& module) {
  bind_channel(module);

  nb::class_<IncomingCall> call(module, "IncomingCall");
  call.def("reply", &IncomingCall::reply)
      .def("notify_cancel", &IncomingCall::notify_cancel)
      .def("is_cancelled",
           [](const IncomingCall& self) { return self.request.stop_token().stop_requested(); })
      .def("fail", &IncomingCall::fail);

  nb::class_<PythonServer> server(module, "Server");
  server
      .def(nb::init<const Listener&, const nb::dict&, nb::object, nb::object>(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def(nb::init<const QueuedGroup&, const nb::dict&, nb::object, nb::object>(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("on", &PythonServer::on);
  define_server_methods(server);
}

}  // namespace antiphon::python
