#include "transport/bootstrap/join_client.hpp"

#include "runtime/system/text.hpp"
#include "transport/bootstrap/join_connection.hpp"
#include "transport/bootstrap/listener_list.hpp"
#include "transport/tcp/handshake.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

namespace antiphon {
namespace {

// After each pass over the addresses, the pause and the time that a member has to answer both
// double. So a dead host or a frozen member delays the first pass little.
constexpr std::chrono::milliseconds first_pass_pause{5};
constexpr std::chrono::milliseconds longest_pass_pause{250};
constexpr std::chrono::seconds first_answer_limit{1};
constexpr std::chrono::seconds longest_answer_limit{16};

/// A member has refused this process, and a retry cannot succeed.
struct Refusal : Error {
  Refusal(const SocketAddress& member, ErrorCode code, std::string_view reason)
      : Error(code, "", fmt::format("{} {}", to_string(member), reason)) {}
};

void throw_if_refused(const JoinMessages::Decoded& message, const SocketAddress& member) {
  if (const auto& error = message.refusal) {
    throw Refusal(member, error->code(), "has refused this process: " + error->reason());
  }
}

bool is_hang_up(const std::error_code& code) {
  return code == asio::error::eof || code == asio::error::connection_reset;
}

std::string describe_failure(const std::error_code& code) {
  if (code == asio::error::operation_aborted) {
    return "no answer";
  }
  return code == asio::error::eof ? "the connection was closed" : code.message();
}

/// An address of this host that the job's ranks can probably reach. `local` is this end of the
/// connection to a member, whose peers reach that member at `members_own`.
std::string suggest_address(const std::string& local, const std::string& members_own) {
  if (!is_loopback(local)) {
    return local;
  }
  return parse_address(members_own) && is_local(members_own) ? members_own : "";
}

}  // namespace

struct JoinClient::Tasks {
  static tcp::Task<void> join(JoinClient& self, asio::any_io_executor executor,
                              std::optional<Admission>& result) {
    Duration pause = first_pass_pause;
    Duration answer_limit = first_answer_limit;
    while (true) {
      co_await try_each(self, executor, answer_limit, result);
      if (result) {
        co_return;
      }
      co_await tcp::sleep_for(executor, pause);
      pause = std::min<Duration>(2 * pause, longest_pass_pause);
      answer_limit = std::min<Duration>(2 * answer_limit, longest_answer_limit);
    }
  }

  // An old address may now be another program's. So a refusal ends the call only after the pass,
  // and only if no other address has hung up, as a member does that wants another attempt.
  static tcp::Task<void> try_each(JoinClient& self, asio::any_io_executor executor,
                                  Duration answer_limit, std::optional<Admission>& result) {
    std::exception_ptr refusal;
    bool has_hung_up = false;
    const std::vector<SocketAddress> members = self.list_addresses_();
    if (members.empty()) {
      self.set_activity("waiting for a member to publish its address in the store, under " +
                        escaped(listeners_prefix(self.config_.terms.job_name)));
    }
    for (const SocketAddress& member : members) {
      const auto note_failure = [&](std::string_view reason) {
        self.set_activity(
            fmt::format("trying to reach a member; at {}: {}", escaped(to_string(member)), reason));
      };
      const std::vector<std::string> addresses = resolve_name(member.address);
      if (addresses.empty()) {
        note_failure("the host name does not resolve");
      }
      for (const std::string& address : addresses) {
        const auto connection =
            std::make_shared<JoinConnection>(tcp::Socket(executor), self.config_.heartbeat_timeout);
        const SocketAddress endpoint{address, member.port};
        try {
          result = co_await attempt(self, *connection, endpoint, answer_limit);
        } catch (const Refusal&) {
          refusal = refusal ? refusal : std::current_exception();
        } catch (const std::system_error& error) {
          has_hung_up = has_hung_up || is_hang_up(error.code());
          note_failure(describe_failure(error.code()));
        }
        connection->close();
        if (result) {
          co_return;
        }
      }
    }
    if (refusal && !has_hung_up) {
      std::rethrow_exception(refusal);
    }
  }

  static tcp::Task<Admission> attempt(JoinClient& self, JoinConnection& connection,
                                      const SocketAddress& member, Duration answer_limit) {
    const JoinConfig& config = self.config_;
    tcp::Socket& socket = connection.socket();
    std::optional<tcp::TimeLimit> limit(std::in_place, socket, answer_limit);
    co_await tcp::connect_to(socket, member);
    const Credentials credentials{config.secret};
    const tcp::Handshake outcome =
        co_await tcp::client_handshake(socket, credentials, join_listener);
    if (outcome == tcp::Handshake::other_program) {
      throw Refusal(member, ErrorCode::mismatch, "belongs to a program other than Antiphon");
    }
    if (outcome != tcp::Handshake::trusted) {
      throw Refusal(member, ErrorCode::mismatch,
                    "has a different secret (ANTIPHON_SECRET or `secret`), or is not a port that "
                    "`listen` has opened");
    }

    const std::string own_token = random_token();
    co_await tcp::write_all(socket, own_token);
    const std::string members_token = co_await tcp::read_exactly(socket, token_bytes);
    const std::string token = own_token + members_token;
    const JoinMessages outgoing(config.secret, token, JoinMessages::Sender::newcomer);
    const JoinMessages incoming(config.secret, token, JoinMessages::Sender::member);
    const std::string terms = outgoing.encode(config.terms.encode());
    co_await tcp::write_message(socket, terms);
    const std::string reply = co_await tcp::read_message(socket, max_join_message_bytes);
    const JoinMessages::Decoded first_reply = incoming.decode(reply);
    throw_if_refused(first_reply, member);

    const std::string address = self.opener_->choose_address(
        suggest_address(socket.local_endpoint().address().to_string(), first_reply.body));
    std::shared_ptr<Ports> ports =
        self.opener_->open(make_peer_name(random_number()), Contact::no_world_rank, address);
    const std::string contact = outgoing.encode(encode_contact(ports->contact));
    co_await tcp::write_message(socket, contact);
    limit.reset();

    self.set_activity(
        fmt::format("waiting at {} for a `regroup` that has room for it", to_string(member)));
    connection.start_heartbeats();
    const std::string last = co_await connection.read();
    JoinMessages::Decoded welcome = incoming.decode(last);
    throw_if_refused(welcome, member);
    co_return Admission{std::move(ports), std::move(welcome.body)};
  }
};

std::optional<JoinClient::Admission> JoinClient::run() {
  std::optional<Admission> result;
  asio::io_context io(1);
  tcp::spawn(io.get_executor(), Tasks::join(*this, io.get_executor(), result),
             [&io](const std::exception_ptr& thrown) {
               thrown ? std::rethrow_exception(thrown) : io.stop();
             });
  const auto set_io = [this](asio::io_context* running) {
    const std::scoped_lock lock(mutex_);
    io_ = running;
    return !is_stopped_;
  };
  try {
    if (set_io(&io)) {
      io.run();
    }
  } catch (...) {
    set_io(nullptr);
    throw;
  }
  set_io(nullptr);
  return result;
}

std::string JoinClient::stop() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
  if (io_ != nullptr) {
    io_->stop();
  }
  return activity_;
}

void JoinClient::set_activity(std::string activity) {
  const std::scoped_lock lock(mutex_);
  activity_ = std::move(activity);
}

}  // namespace antiphon
