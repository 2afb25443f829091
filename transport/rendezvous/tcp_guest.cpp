#include "runtime/clock.hpp"
#include "transport/rendezvous/fields.hpp"
#include "transport/rendezvous/tcp_party.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

/// An address that does not answer must not keep a guest from a name's others.
constexpr std::chrono::seconds call_limit{5};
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

 private:
  [[nodiscard]] Error absence() const {
    return absence_of({0}, place(), meeting().admission.timeout,
                      "the last try gave: " + obstacle_ +
                          " (rank 0 also stops listening once the job is complete, or has failed)");
  }

  asio::awaitable<void> arrive(TimePoint deadline) {
    using namespace std::chrono_literals;
    for (Duration pause = 1ms;; pause = std::min<Duration>(2 * pause, 200ms)) {
      const std::vector<std::string> addresses = resolve_name(meeting().master.address);
      if (addresses.empty()) {
        obstacle_ = "its name does not resolve";
      }
      for (const std::string& address : addresses) {
        try {
          co_await apply_at(address, deadline);
          co_return;
        } catch (const std::system_error& error) {
          if (tcp::lacks_descriptors(error.code())) {
            throw;
          }
          const bool silent = error.code() == asio::error::operation_aborted;
          const bool hung_up = error.code() == asio::error::eof;
          obstacle_ =
              silent    ? "no answer"
              : hung_up ? "something listens there, but hung up; another program may have the port"
                        : error.code().message();
        }
      }
      if (TimePoint::clock::now() >= deadline) {
        throw absence();
      }
      co_await tcp::pause(io().get_executor(), pause);
    }
  }

  asio::awaitable<void> apply_at(const std::string& address, TimePoint deadline) {
    socket_ = tcp::Socket(io());
    obstacle_ = "no answer";
    const Endpoint endpoint{address, meeting().master.port};
    {
      const tcp::TimeLimit limit(socket_, call_limit);
      co_await tcp::connect_to(socket_, endpoint);
    }
    address_ = socket_.local_endpoint().address().to_string();
    obstacle_ = "something listens there, but does not answer; another program may have the port";
    const tcp::Greeting greeting = co_await tcp::respond(socket_, secret(), 0);
    if (greeting == tcp::Greeting::other_program) {
      throw Error(ErrorCode::system, "launch",
                  fmt::format("the port of {} is in use by another program", place()));
    }
    if (greeting == tcp::Greeting::other_secret) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  fmt::format("{} has another secret than rank {}, or only one of them has one "
                              "(ANTIPHON_SECRET or `secret`), or it is another job's",
                              place(), rank()));
    }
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
  std::string obstacle_;
};

}  // namespace

std::unique_ptr<Rendezvous> attend_meeting(const Meeting& meeting) {
  return std::make_unique<TcpGuest>(meeting);
}

}  // namespace antiphon
