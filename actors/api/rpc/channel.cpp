#include <antiphon/rpc/channel.hpp>
#include <antiphon/runtime.hpp>

#include "actors/api/addresses.hpp"
#include "actors/api/call.hpp"
#include "actors/api/rpc/service_settings.hpp"
#include "actors/operations/client_operations.hpp"

namespace antiphon {

/// What the handles of one channel share.
class detail::ChannelState {
 public:
  /// `fill` is as for `Call::start`.
  ChannelState(const Group& group, const char* name, const rpc::Peer& server,
               const std::function<void(ChannelOperation&)>& fill)
      : group_(group) {
    ChannelOperation* started = nullptr;
    const Future<void> closed = Call::start<ChannelOperation, void>(
        group_, name, {.timeout = no_timeout}, [&](ChannelOperation& channel) {
          channel.server_entry = channel.counters.add_peer(server);
          fill(channel);
          started = &channel;
        });
    closed_ = Access::state(closed);
    // If the channel cannot be opened, its calls fail for the same cause.
    closed_->mark_observed();
    if (started == nullptr) {
      std::rethrow_exception(closed_->exception());
    }
    channel_ = {closed_, started};
  }
  ChannelState(const ChannelState&) = delete;
  ChannelState& operator=(const ChannelState&) = delete;
  ~ChannelState() { State::cancel(closed_); }

  [[nodiscard]] const ChannelOperation& channel() const noexcept { return *channel_; }

  /// `reply` is null unless `T` is `Status`.
  template <class T>
  Future<T> call(const char* name, const Buffer* reply, rpc::Method method, Parts& request,
                 const CallOptions& options) const {
    const CallOperation* started = nullptr;
    Future<T> future =
        Call::start<CallOperation, T>(group_, name, options, [&](CallOperation& call) {
          started = &call;
          call.channel = channel_;
          call.context = channel_->context;
          call.base_context = channel_->base_context;
          call.header.method = method;
          call.request.state = call.reply.state = call.state;
          if (reply != nullptr) {
            add_buffer(call.reply, "reply", *reply);
            call.reply.buffer.emplace(*reply);
          }
          set_request(call, std::move(request));
        });
    // The rank actor counts only the calls that it has accepted.
    if (Access::state(future)->ready() && started->counted.of_method == nullptr) {
      CallCounters& counters = channel_->counters;
      counters.end(counters.start(method, channel_->server_entry, 0, {}), CallOutcome::not_executed,
                   0, {});
    }
    return future;
  }

 private:
  static void set_request(CallOperation& call, Parts request) {
    if (request.buffers().size() >= Parts::max_count) {
      refuse_argument("`request` has {} parts; a request has at most {}", request.buffers().size(),
                      Parts::max_count - 1);
    }
    for (const ConstBuffer& part : request.buffers()) {
      add_buffer(call.request, "request", part);
      call.request_bytes += part.size_bytes();
    }
    call.parts = std::move(request);
    call.parts.add(ConstBuffer(object_bytes(call.header)));
    call.request.bytes = call.request_bytes + sizeof call.header;
  }

  Group group_;  ///< Its timeout is the default of the calls.
  std::shared_ptr<State> closed_;
  std::shared_ptr<ChannelOperation> channel_;
};

rpc::Channel Group::channel(int rank) const {
  named("channel", [&] { check_rank("rank", rank, size()); });
  const rpc::Peer server{0, fmt::format("rank {}", rank), rank};
  return rpc::Channel(std::make_shared<detail::ChannelState>(
      *this, "channel", server, [&](ChannelOperation& channel) {
        channel.server_name = server.name;
        channel.server = members_->peer(rank);
        channel.set_status({true, 0, runtime_->transport_to(*members_, rank)});
      }));
}

rpc::Channel Runtime::connect(std::string_view address, const rpc::ChannelOptions& options) const {
  detail::RuntimeState& runtime = *runtime_state();
  const auto connector = named("connect", [&] {
    if (options.name.size() > max_client_name_bytes) {
      refuse_argument("`name` has {} bytes; a client's name has at most {}", options.name.size(),
                      max_client_name_bytes);
    }
    return std::make_shared<const ServiceConnector>(
        ServiceConnector{make_service_config(runtime, options.secret),
                         checked_remote_address("`address`", address), options.name});
  });
  const auto connect = [connector, rank = runtime.rank_actor()](
                           const std::weak_ptr<Operation>& channel, Duration delay) {
    connect_to_service(rank.loop().poller(), connector, delay,
                       [rank, channel](auto connection, std::optional<Error> error) {
                         post(rank, message::ServiceConnected{channel.lock(), std::move(connection),
                                                              std::move(error)});
                       });
  };

  const rpc::Peer server{0, to_string(connector->server), std::nullopt};
  return rpc::Channel(std::make_shared<detail::ChannelState>(
      world().with_timeout(options.timeout.value_or(runtime.settings().timeout)), "connect", server,
      [&](ChannelOperation& channel) {
        move_to_service_context(channel);
        channel.server_name = "the server at " + server.name;
        channel.connect = connect;
        channel.waits_for_server = options.wait_for_server;
      }));
}

rpc::Channel Runtime::connect(std::string_view address) const { return connect(address, {}); }

namespace rpc {

Channel::Channel(std::shared_ptr<detail::ChannelState> state) noexcept : state_(std::move(state)) {}

Future<Message> Channel::call(Method method, Parts request, const CallOptions& options) const {
  return state_->call<Message>("call", nullptr, method, request, options);
}

Future<Status> Channel::call_into(const Buffer& reply, Method method, Parts request,
                                  const CallOptions& options) const {
  return state_->call<Status>("call_into", &reply, method, request, options);
}

ChannelStatus Channel::status() const { return state_->channel().status(); }

Statistics Channel::statistics() const { return state_->channel().counters.read(); }

}  // namespace rpc
}  // namespace antiphon
