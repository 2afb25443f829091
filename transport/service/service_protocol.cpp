#include "transport/service/service_protocol.hpp"

#include "transport/service/service_link.hpp"
#include "transport/tcp/byte_stream.hpp"
#include "transport/tcp/tls.hpp"

#include <unistd.h>

#include <atomic>

namespace antiphon {

ServiceHello ServiceHello::of(const ServiceConfig& config) {
  // The names must differ from each other, and from those of the job's ranks, which are random.
  static std::atomic<std::uint64_t> next_name = random_number();
  ServiceHello hello{.limits = config.limits,
                     .network = config.host.network_number(),
                     .host = config.uses_shared_memory ? config.host.host_number() : 0,
                     .process_id = getpid(),
                     .clock = TimePoint::clock::now().time_since_epoch(),
                     .tls = static_cast<std::uint64_t>(config.tls)};
  hello.limits.sender_name = make_peer_name(next_name++);
  return hello;
}

std::string ServiceHello::encode() const {
  static_assert(std::has_unique_object_representations_v<ServiceHello>);
  return {reinterpret_cast<const char*>(this), sizeof *this};
}

ServiceHello ServiceHello::decode(std::string_view encoded) {
  ServiceHello hello;
  encoded.copy(reinterpret_cast<char*>(&hello), sizeof hello);
  if (encoded.size() != sizeof hello || hello.clock < Duration() ||
      hello.clock > std::chrono::years(70)) {
    throw Error(ErrorCode::system, "", "its first message was invalid");
  }
  return hello;
}

tcp::Task<ServiceKeys> ServiceKeys::agree(tcp::Socket& socket, const Secret& secret,
                                          bool is_server) {
  const std::string own = random_token();
  co_await tcp::write_all(socket, own);
  const std::string theirs = co_await tcp::read_exactly(socket, token_bytes);
  const std::string token = is_server ? theirs + own : own + theirs;
  const JoinMessages of_client(secret, token, JoinMessages::Sender::newcomer);
  const JoinMessages of_server(secret, token, JoinMessages::Sender::member);
  ServiceKeys keys{is_server ? of_client : of_server, is_server ? of_server : of_client,
                   Secret(secret.prove("link " + token))};
  co_return keys;
}

std::shared_ptr<ServiceLink> link_over(tcp::Socket& socket, const ServiceKeys& keys, bool is_server,
                                       bool is_encrypted) {
  const bool is_on_loopback = socket.local_endpoint().address().is_loopback();
  Descriptor connection(socket.release());
  tune_for_frames(connection, is_on_loopback);
  const int own_end = is_server ? 1 : 0;
  return make_tcp_service_link(
      is_encrypted ? Tls(own_end, keys.link).secure(std::move(connection), 1 - own_end)
                   : std::make_unique<ByteStream>(std::move(connection)));
}

}  // namespace antiphon
