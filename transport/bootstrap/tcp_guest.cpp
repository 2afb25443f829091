#include "runtime/loop/clock.hpp"
#include "transport/bootstrap/fields.hpp"
#include "transport/bootstrap/tcp_party.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

/// An address that does not answer must not keep a guest from a name's others.
constexpr std::chrono::seconds call_limit{5};
/// Of `Meeting::other_hosts`. Rank 0 is nearly always on the first host, and merely late.
constexpr std::size_t other_hosts_per_round = 8;

class TcpGuest final : public TcpParty {
 public:
  explicit TcpGuest(const Meeting& meeting) : TcpParty(meeting), socket_(io()) {
    const TimePoint deadline = next_deadline();
    if (!run(arrive(deadline), next_deadline(grace))) {
      throw absence();
    }
  }

  std::vector<std::string> all_gather(const std::string& own) override {
    std::string all;
    try {
      if (!run(exchange(own, all), next_deadline(grace))) {
        throw Error(ErrorCode::timeout, "launch", "rank 0 stopped answering at " + place(), {0});
      }
    } catch (const std::system_error& error) {
      throw Error(ErrorCode::peer_lost, "launch",
                  fmt::format("rank 0 left {}: {}", place(), error.code().message()), {0});
    }
    return unpack(all, static_cast<std::size_t>(size()));
  }

  std::string local_address() override { return address_; }
  std::string master_address() override { return master_address_; }

 private:
  [[nodiscard]] Error absence() const {
    return absence_of(
        {0}, place() + (meeting().other_hosts.empty() ? "" : ", or on the job's other nodes,"),
        meeting().admission.timeout,
        "the last try gave: " + obstacle_ +
            " (rank 0 also stops listening once the job is complete, or has failed)");
  }

  asio::awaitable<void> arrive(TimePoint deadline) {
    using namespace std::chrono_literals;
    const std::vector<std::string>& others = meeting().other_hosts;
    std::size_t next_other = 0;
    for (Duration pause = 1ms;; pause = std::min<Duration>(2 * pause, 200ms)) {
      bool has_joined = co_await try_host(meeting().master.address, deadline);
      for (std::size_t left = std::min(others.size(), other_hosts_per_round);
           !has_joined && left > 0; --left) {
        has_joined = co_await try_host(others[next_other++ % others.size()], deadline);
      }
      if (has_joined) {
        co_return;
      }
      if (TimePoint::clock::now() >= deadline) {
        throw absence();
      }
      co_await tcp::pause(io().get_executor(), pause);
    }
  }

  /// Returns whether rank 0 was there. If not, `obstacle_` says why.
  asio::awaitable<bool> try_host(std::string host, TimePoint deadline) {
    const std::vector<std::string> addresses = resolve_name(host);
    if (addresses.empty()) {
      obstacle_ = fmt::format("the name {} does not resolve", host);
    }
    for (const std::string& address : addresses) {
      try {
        co_await apply_at(address, deadline);
        co_return true;
      } catch (const std::system_error& error) {
        if (tcp::lacks_descriptors(error.code())) {
          throw;
        }
        const bool silent = error.code() == asio::error::operation_aborted;
        const bool hung_up = error.code() == asio::error::eof;
        obstacle_ = silent ? "no answer"
                    : hung_up
                        ? "something listens there, but hung up; another program may have the port"
                        : error.code().message();
      }
    }
    co_return false;
  }

  /// Throws `std::system_error` if rank 0 may yet be found, and otherwise `Error`.
  void check_greeting(tcp::Greeting greeting) const {
    if (greeting == tcp::Greeting::other_program && !meeting().other_hosts.empty()) {
      throw std::system_error(asio::error::address_in_use);
    }
    if (greeting == tcp::Greeting::other_program) {
      throw Error(ErrorCode::system, "launch",
                  fmt::format("the port of {} is in use by another program", place()));
    }
    if (greeting == tcp::Greeting::other_user) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  fmt::format("{} belongs to another user. If that is another job, choose another "
                              "MASTER_PORT. Ranks of several users need the same ANTIPHON_SECRET "
                              "or `secret`, or else ANTIPHON_INSECURE=1 or `insecure`",
                              place()));
    }
    if (greeting == tcp::Greeting::other_secret) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  fmt::format("{} has another secret than rank {}, or only one of them has one "
                              "(ANTIPHON_SECRET or `secret`), or it is another job's or user's",
                              place(), rank()));
    }
  }

  asio::awaitable<void> apply_at(const std::string& address, TimePoint deadline) {
    socket_ = tcp::Socket(io());
    obstacle_ = "no answer";
    const SocketAddress endpoint{address, meeting().master.port};
    std::optional<tcp::TimeLimit> limit(std::in_place, socket_, call_limit);
    co_await tcp::connect_to(socket_, endpoint);
    if (meeting().other_hosts.empty()) {
      limit.reset();  // There is nowhere else to look, and rank 0 may be slow.
    }
    address_ = socket_.local_endpoint().address().to_string();
    master_address_ = address;
    obstacle_ = "something listens there, but does not answer; another program may have the port";
    const tcp::Greeting greeting = co_await tcp::respond(socket_, credentials(), 0);
    limit.reset();
    check_greeting(greeting);
    const auto patience = std::chrono::ceil<std::chrono::milliseconds>(
        std::clamp<Duration>(deadline - TimePoint::clock::now(), {}, std::chrono::days(20)));
    const std::string card =
        pack(Fields{meeting().self.encode(), std::to_string(patience.count())});
    std::string nothing;
    co_await exchange(card, nothing);
  }

  asio::awaitable<void> exchange(const std::string& own, std::string& value) {
    co_await tcp::write_all(socket_, note_of(own));
    const std::string note = co_await read_note(socket_);
    Fields answer = unpack(note, 2);
    if (!answer[0].empty()) {
      throw unpack_error(answer[0]);
    }
    value = std::move(answer[1]);
  }

  tcp::Socket socket_;
  std::string address_;
  std::string master_address_;
  std::string obstacle_;
};

}  // namespace

std::unique_ptr<Rendezvous> attend_meeting(const Meeting& meeting) {
  return std::make_unique<TcpGuest>(meeting);
}

}  // namespace antiphon
