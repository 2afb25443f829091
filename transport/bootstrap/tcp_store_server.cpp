#include "transport/bootstrap/fields.hpp"
#include "transport/bootstrap/tcp_store.hpp"
#include "transport/tcp/pending_accepts.hpp"

#include <asio/write.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace antiphon {
namespace {

constexpr std::chrono::seconds handshake_timeout{10};
/// After a failure, how long the server stays up so that other ranks can learn of the failure.
constexpr std::chrono::seconds server_linger{1};

/// A reply to a request. A large value is shared by all the clients that are reading it.
using Reply = std::shared_ptr<const std::string>;

Reply found_reply(const std::string& value) { return std::make_shared<std::string>('+' + value); }

class TcpStoreServer final : public BootstrapStore {
 public:
  TcpStoreServer(const TcpRendezvousConfig& config, const std::string& address, std::string hint)
      : config_(config),
        keys_(config.claim.job_name),
        hint_(std::move(hint)),
        launch_deadline_(config.settings.timeout.after(TimePoint::clock::now())),
        acceptor_(tcp::listen_at(io_.get_executor(), {address, config.master.port})) {
    values_[keys_.hint] = found_reply(hint_);
    tcp::spawn(io_.get_executor(), accept_clients());
  }
  TcpStoreServer(const TcpStoreServer&) = delete;
  TcpStoreServer& operator=(const TcpStoreServer&) = delete;

  ~TcpStoreServer() override {
    const TimePoint end = TimePoint::clock::now() + server_linger;
    try {
      if (acceptor_.is_open()) {
        io_.run_until(std::min(end, launch_deadline_));
      }
      while (clients_ > 0 && io_.run_one_until(end) > 0) {
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the clients see the close
    }
  }

  bool insert(const std::string& key, const std::string& value) override {
    const bool is_new = values_.try_emplace(key, found_reply(value)).second;
    for (auto& [awaited, sockets] : waiters_) {
      if (key == awaited || key == keys_.failure) {
        std::ranges::for_each(std::exchange(sockets, {}), wake);
      }
    }
    return is_new;
  }

  std::optional<std::string> get(const std::string& key) override {
    const auto found = values_.find(key);
    return found != values_.end() ? std::optional(found->second->substr(1)) : std::nullopt;
  }

  void wait(const std::string& /*key*/, TimePoint deadline) override {
    io_.restart();
    io_.run_one_until(deadline);
  }

  // A process that connects from now on belongs to the next launch, and will retry.
  void on_all_arrived() override { acceptor_.close(); }
  std::string local_address() override { return local_address_; }
  [[nodiscard]] std::string name() const override { return config_.name(); }

 private:
  static void wake(tcp::Socket* socket) {
    constexpr std::uint32_t empty_message = 0;
    asio::error_code ignored;  // The connection's next read reports the error.
    asio::write(*socket, asio::buffer(&empty_message, sizeof empty_message), ignored);
  }

  tcp::Task<void> accept_clients() {
    try {
      while (true) {
        tcp::Socket socket = co_await pending_.accept(acceptor_);
        tcp::spawn(io_.get_executor(), handle_connection(std::move(socket)));
      }
    } catch (const std::system_error& error) {
      fail_if_out_of_descriptors(error);
    }
  }

  void fail_if_out_of_descriptors(const std::system_error& error) {
    if (acceptor_.is_open() && tcp::is_out_of_descriptors(error.code())) {
      fail({ErrorCode::resource_exhausted,
            "launch",
            fmt::format("rank 0 has too many open files to accept {} ranks (ulimit -n)",
                        config_.claim.size),
            {0}});
    }
  }

  // An exception ends only this connection.
  tcp::Task<void> handle_connection(tcp::Socket socket) {
    std::optional<tcp::TimeLimit> limit(std::in_place, socket, handshake_timeout);
    try {
      const tcp::Handshake outcome = co_await pending_.authenticate(socket, credentials_, 0);
      if (outcome != tcp::Handshake::trusted) {
        count_rejection();
        co_return;
      }
    } catch (const std::system_error& error) {
      fail_if_out_of_descriptors(error);
      co_return;
    }
    const std::string hello = co_await tcp::read_message(socket);
    limit.reset();
    if (!acceptor_.is_open()) {
      co_return;
    }
    const RankClaim claim = RankClaim::decode(unpack(hello, 1)[0], config_.claim.protocol);
    const std::optional<Error> refusal = check(claim);
    const std::string reply = pack(Fields{refusal ? pack(*refusal) : "", ""});
    co_await tcp::write_message(socket, reply);
    if (!refusal) {
      update_local_address(socket);
      co_await serve_requests(socket, claim.rank);
    }
  }

  /// The reason why the process with `claim` cannot join, if any.
  std::optional<Error> check(const RankClaim& claim) {
    const RankClaim& own = config_.claim;
    if (claim.protocol == own.protocol && claim.job_name != own.job_name) {
      count_rejection();
      return Error(ErrorCode::system, "launch",
                   fmt::format(R"(the port of {} is in use by the job "{}", and this one is "{}")",
                               name(), own.job_name, claim.job_name));
    }
    auto conflict = own.conflict_with(claim);
    if (conflict) {
      fail(*conflict);
    }
    return conflict;
  }

  void count_rejection() {
    values_[keys_.hint] = found_reply(
        fmt::format("{}{}{} caller(s) with a different secret, user or job name tried to join",
                    hint_, hint_.empty() ? "" : "; ", ++rejections_));
  }

  /// Prefers an address at which another host has reached rank 0. A rank on this host may have
  /// used an address that other hosts cannot reach.
  void update_local_address(const tcp::Socket& socket) {
    const auto local = parse_address(socket.local_endpoint().address().to_string()).value();
    const auto remote = parse_address(socket.remote_endpoint().address().to_string());
    if (local_address_.empty() || (!is_loopback(local) && local != remote)) {
      local_address_ = local;
    }
  }

  tcp::Task<void> serve_requests(tcp::Socket& socket, int rank) {
    std::vector<std::string> own_keys;
    std::string awaited;
    ++clients_;
    try {
      while (true) {
        const std::string message = co_await tcp::read_message(socket);
        waiters_[awaited].erase(&socket);
        const Fields request = unpack(message, 2);
        const std::string& key = request[1];
        if (request[0] != "wait") {
          const Reply reply = execute(request, own_keys);
          co_await tcp::write_message(socket, *reply);
        } else if (values_.contains(key) || values_.contains(keys_.failure)) {
          wake(&socket);
        } else {
          awaited = key;
          waiters_[awaited].insert(&socket);
        }
      }
    } catch (const std::exception& error) {
      --clients_;
      waiters_[awaited].erase(&socket);
      on_disconnect(rank, own_keys, error);
    }
  }

  /// Returns the reply to an "insert" or a "get". Adds an inserted key to `own_keys`.
  Reply execute(const Fields& request, std::vector<std::string>& own_keys) {
    const std::string& key = request[1];
    if (request[0] == "get") {
      return values_.contains(key) ? values_.at(key) : std::make_shared<std::string>("-");
    }
    const bool is_new = insert(key, request.at(2));
    if (is_new && key != keys_.failure) {
      own_keys.push_back(key);
    }
    return std::make_shared<std::string>(is_new ? "+" : "-");
  }

  void on_disconnect(int rank, const std::vector<std::string>& own_keys,
                     const std::exception& cause) {
    if (acceptor_.is_open()) {
      // Until all ranks have arrived, a rank that has died can be started again.
      for (const std::string& key : own_keys) {
        values_.erase(key);
      }
      return;
    }
    // This failure has no effect after the last round, whose result takes precedence.
    fail({ErrorCode::peer_lost,
          "launch",
          fmt::format("rank {} left {}: {}", rank, name(), cause.what()),
          {rank}});
    insert(keys_.done(rank), "done");
  }

  void fail(const Error& error) { insert(keys_.failure, pack(error)); }

  const TcpRendezvousConfig config_;
  const Credentials credentials_ = config_.credentials();
  const StoreKeys keys_;
  const std::string hint_;
  const TimePoint launch_deadline_;

  asio::io_context io_{1};
  tcp::Acceptor acceptor_;  ///< Open until all ranks have arrived.
  tcp::PendingAccepts pending_;
  std::map<std::string, Reply> values_;                    ///< By key, the reply to a "get".
  std::map<std::string, std::set<tcp::Socket*>> waiters_;  ///< By key: one entry for each round.
  std::string local_address_;
  int clients_ = 0;
  int rejections_ = 0;
};

}  // namespace

std::unique_ptr<BootstrapStore> serve_tcp_store(const TcpRendezvousConfig& config,
                                                const std::string& address, std::string hint) {
  return std::make_unique<TcpStoreServer>(config, address, std::move(hint));
}

}  // namespace antiphon
