#include "transport/bootstrap/fields.hpp"
#include "transport/bootstrap/tcp_store.hpp"
#include "transport/tcp/handshake.hpp"

#include <fmt/format.h>

#include <poll.h>

#include <algorithm>

namespace antiphon {
namespace {

/// For each address, so that one silent address does not stop the client from trying the others.
constexpr std::chrono::seconds attempt_timeout{5};
/// How long after a deadline the server may still answer, and so tell which ranks are missing.
constexpr std::chrono::seconds reply_grace{2};
/// How many of `other_hosts` are tried between two attempts at the first host. Rank 0 is nearly
/// always on the first host, and merely late.
constexpr std::size_t other_hosts_per_attempt = 8;

class TcpStoreClient final : public BootstrapStore {
 public:
  TcpStoreClient(TcpRendezvousConfig config, TimePoint deadline) : config_(std::move(config)) {
    const TimePoint limit = std::min(deadline, TimePoint::max() - reply_grace) + reply_grace;
    if (!tcp::run_until(io_, connect(deadline), limit)) {
      throw server_not_found();
    }
  }

  bool insert(const std::string& key, const std::string& value) override {
    return request({"insert", key, value}) == "+";
  }

  std::optional<std::string> get(const std::string& key) override {
    const std::string reply = request({"get", key});
    return reply.starts_with('+') ? std::optional(reply.substr(1)) : std::nullopt;
  }

  void wait(const std::string& key, TimePoint deadline) override {
    run(tcp::write_message(socket_, pack(Fields{"wait", key})));
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(
        std::clamp<Duration>(deadline - TimePoint::clock::now(), {}, std::chrono::hours(1)));
    pollfd readable{socket_.native_handle(), POLLIN, 0};
    poll(&readable, 1, static_cast<int>(limit.count()));
    has_timed_out_ = TimePoint::clock::now() >= deadline;
  }

  std::string local_address() override { return local_address_; }
  [[nodiscard]] std::string master_address() const override { return master_address_; }
  [[nodiscard]] std::string name() const override { return config_.name(); }

 private:
  [[nodiscard]] Error server_not_found() const {
    return missing_ranks_error(
        {0}, name() + (config_.other_hosts.empty() ? "" : ", or on the job's other nodes,"),
        config_.settings.timeout,
        "the last try gave: " + last_problem_ +
            " (rank 0 also stops listening once the job is complete, or has failed)");
  }

  tcp::Task<void> connect(TimePoint deadline) {
    using namespace std::chrono_literals;
    const std::vector<std::string>& others = config_.other_hosts;
    std::size_t next_other = 0;
    for (Duration pause = 1ms;; pause = std::min<Duration>(2 * pause, 200ms)) {
      bool is_connected = co_await try_host(config_.master.address);
      for (std::size_t left = std::min(others.size(), other_hosts_per_attempt);
           !is_connected && left > 0; --left) {
        is_connected = co_await try_host(others[next_other++ % others.size()]);
      }
      if (is_connected) {
        co_return;
      }
      if (TimePoint::clock::now() >= deadline) {
        throw server_not_found();
      }
      co_await tcp::sleep_for(io_.get_executor(), pause);
    }
  }

  /// Returns whether rank 0 is on `host`. If not, `last_problem_` has the reason.
  tcp::Task<bool> try_host(std::string host) {
    last_problem_ = fmt::format("the name {} does not resolve", host);
    const std::vector<std::string> addresses = resolve_name(host);
    for (const std::string& address : addresses) {
      try {
        co_await try_address(address);
        co_return true;
      } catch (const std::system_error& error) {
        if (tcp::is_out_of_descriptors(error.code())) {
          throw;
        }
        last_problem_ = error.code() == asio::error::operation_aborted ? "no answer"
                        : error.code() == asio::error::eof
                            ? "something listens there, but closed the connection; another program "
                              "may have the port"
                            : error.code().message();
      }
    }
    co_return false;
  }

  /// Throws `std::system_error` if another attempt may succeed, and otherwise `Error`.
  tcp::Task<void> try_address(const std::string& address) {
    socket_ = tcp::Socket(io_);
    last_problem_ = "no answer";
    const SocketAddress endpoint{address, config_.master.port};
    std::optional<tcp::TimeLimit> limit(std::in_place, socket_, attempt_timeout);
    co_await tcp::connect_to(socket_, endpoint);
    if (config_.other_hosts.empty()) {
      limit.reset();  // There is no other host to try, and rank 0 may be slow.
    }
    local_address_ = socket_.local_endpoint().address().to_string();
    master_address_ = address;
    last_problem_ =
        "something listens there, but does not answer; another program may have the port";
    const tcp::Handshake outcome = co_await tcp::client_handshake(socket_, credentials_, 0);
    limit.reset();
    check(outcome);
    const std::string hello = pack(Fields{config_.claim.encode(), "0"});
    std::string reply;
    co_await exchange(hello, reply);
    if (const std::string refusal = unpack(reply, 1)[0]; !refusal.empty()) {
      throw unpack_error(refusal);
    }
  }

  void check(tcp::Handshake outcome) const {
    switch (outcome) {
      case tcp::Handshake::trusted: return;
      case tcp::Handshake::other_program:
        if (!config_.other_hosts.empty()) {
          throw std::system_error(asio::error::address_in_use);
        }
        throw Error(ErrorCode::system, "launch",
                    fmt::format("the port of {} is in use by another program", name()));
      case tcp::Handshake::other_user:
        throw Error(
            ErrorCode::invalid_argument, "launch",
            fmt::format("{} belongs to another user. If that is another job, choose another "
                        "MASTER_PORT. Ranks of several users need the same ANTIPHON_SECRET "
                        "or `secret`, or else ANTIPHON_INSECURE=1 or `insecure`",
                        name()));
      case tcp::Handshake::other_secret:
        throw Error(
            ErrorCode::invalid_argument, "launch",
            fmt::format("{} has a different secret than rank {}, or only one of them has one "
                        "(ANTIPHON_SECRET or `secret`), or it is another job's or user's",
                        name(), config_.claim.rank));
    }
  }

  tcp::Task<void> exchange(std::string message, std::string& reply) {
    co_await tcp::write_message(socket_, message);
    while (reply.empty()) {  // An empty message is the end of an earlier wait.
      reply = co_await tcp::read_message(socket_);
    }
  }

  std::string request(const Fields& fields) {
    std::string reply;
    run(exchange(pack(fields), reply));
    return reply;
  }

  /// Runs `task` to its end. After one failure, every later call fails at once.
  void run(tcp::Task<void> task) {
    const TimePoint soon = TimePoint::clock::now() + reply_grace;
    try {
      if (!failure_ &&
          !tcp::run_until(io_, std::move(task),
                          has_timed_out_ ? soon : config_.settings.timeout.after(soon))) {
        failure_ =
            Error{ErrorCode::timeout, "launch", "rank 0 stopped answering at " + name(), {0}};
      }
    } catch (const std::system_error& error) {
      failure_ = Error{ErrorCode::peer_lost,
                       "launch",
                       fmt::format("rank 0 left {}: {}", name(), error.code().message()),
                       {0}};
    }
    if (failure_) {
      throw Error(*failure_);
    }
  }

  const TcpRendezvousConfig config_;
  const Credentials credentials_ = config_.credentials();
  asio::io_context io_{1};
  tcp::Socket socket_{io_};
  std::string local_address_;
  std::string master_address_;
  std::string last_problem_;
  bool has_timed_out_ = false;  ///< Whether the last `wait` reached its deadline.
  std::optional<Error> failure_;
};

}  // namespace

std::unique_ptr<BootstrapStore> connect_to_tcp_store(const TcpRendezvousConfig& config,
                                                     TimePoint deadline) {
  return std::make_unique<TcpStoreClient>(config, deadline);
}

}  // namespace antiphon
