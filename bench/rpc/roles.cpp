#include "roles.hpp"

#include <antiphon/antiphon.hpp>
#include <antiphon/rpc.hpp>

#include <unistd.h>

#include <csignal>
#include <memory>

namespace bench::rpc {
namespace {

using antiphon::rpc::Channel;
using antiphon::rpc::Reply;
using antiphon::rpc::Request;

constexpr antiphon::rpc::Method read_method{1};
constexpr antiphon::rpc::Method load_method{2};

/// What a server holds for other clients than the caller.
struct Load {
  std::uint64_t clients = 0;
  std::uint64_t calls = 0;
};

antiphon::Runtime start_runtime(const std::string& transport) {
  using enum antiphon::TransportKind;
  return antiphon::Runtime::standalone({.transport = transport == "tcp" ? tcp : shm});
}

/// Returns once the server has answered a call.
Channel connect_to(const antiphon::Runtime& runtime, const std::string& transport,
                   const std::string& address) {
  const Channel channel = runtime.connect(address);
  channel.call(read_method, antiphon::parts(Range{0, 128})).get();
  if (channel.status().transport != transport) {
    throw std::runtime_error(
        fmt::format("a channel uses {} instead of {}", channel.status().transport, transport));
  }
  return channel;
}

}  // namespace

void run_server(const std::string& transport) {
  const auto data = std::make_shared<const std::vector<char>>(make_data());
  const auto runtime = start_runtime(transport);
  const auto listener = runtime.listen("127.0.0.1:0");
  auto server = listener.serve();
  server.on(read_method, [&](const Request& request) {
    Reply reply;
    reply.add(slice(*data, request.value<Range>()), data);
    return reply;
  });
  server.on(load_method, [&](const Request& request) {
    Load load;
    for (const auto& [peer, calls] : server.statistics().by_peer) {
      if (peer.id != request.peer().id) {
        ++load.clients;
        load.calls += calls.pending;
      }
    }
    return Reply(load);
  });
  report(listener.address());
  server.ended().get();
}

void run_client(const std::string& transport, const std::string& address, std::uint32_t bytes,
                Seconds duration) {
  const auto runtime = start_runtime(transport);
  const Channel channel = connect_to(runtime, transport, address);
  std::vector<char> reply(bytes);
  time_calls(bytes, duration, [&](const Range& range) {
    const auto status = channel.call_into(reply, read_method, antiphon::parts(range)).get();
    return std::span(reply).first(status.count);
  });
  const auto load = channel.call(load_method).get().value<Load>();
  report(fmt::format("{} {}", load.clients, load.calls));
}

void run_frozen_client(const std::string& transport, const std::string& address) {
  const auto runtime = start_runtime(transport);
  const Channel channel = connect_to(runtime, transport, address);
  std::vector<antiphon::Future<antiphon::Message>> replies(64);
  for (auto& reply : replies) {
    reply = channel.call(read_method, antiphon::parts(Range{0, max_reply_bytes}));
  }
  replies.front().get();
  std::raise(SIGSTOP);
}

void run_idle_clients(const std::string& transport, const std::string& address, int count) {
  const auto runtime = start_runtime(transport);
  std::vector<Channel> channels;
  while (std::ssize(channels) < count) {
    channels.push_back(connect_to(runtime, transport, address));
  }
  report("connected");
  pause();
}

}  // namespace bench::rpc
