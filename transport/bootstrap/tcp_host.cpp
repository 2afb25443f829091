#include "transport/bootstrap/fields.hpp"
#include "transport/bootstrap/tcp_party.hpp"
#include "transport/tcp/lobby.hpp"

#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/write.hpp>
#include <fmt/core.h>

#include <sys/socket.h>

#include <algorithm>
#include <map>

namespace antiphon {
namespace {

constexpr std::chrono::seconds handshake_limit{10};
/// After a failure, how long those who have yet to come can still hear of it.
constexpr std::chrono::seconds lingering{1};

class TcpHost final : public TcpParty {
 public:
  TcpHost(const Meeting& meeting, const std::string& address, std::string remark)
      : TcpParty(meeting),
        acceptor_(tcp::listen_at(io().get_executor(), {address, meeting.master.port})),
        deadline_(next_deadline()) {
    const TimePoint start = TimePoint::clock::now();
    asio::co_spawn(io(), keep_door(), asio::detached);
    while (!all_have_come() && io().run_one_until(deadline_) > 0) {
    }
    // At once: whoever calls from now on wants the next launch, and will try again.
    acceptor_.close();
    if (!failure_ && !all_have_come()) {
      if (strangers_ > 0) {
        remark += fmt::format("{}{} caller(s) with another secret, user or job name tried to join",
                              remark.empty() ? "" : "; ", strangers_);
      }
      fail(absence_of(absent(), place(), deadline_ - start, remark));
    }
    if (failure_) {
      throw Error(*failure_);
    }
    answer_all({});
  }

  std::vector<std::string> all_gather(const std::string& own) override {
    Fields all{own};
    try {
      if (!run(collect(all), next_deadline())) {
        const auto late = static_cast<int>(all.size());
        fail({ErrorCode::timeout,
              "launch",
              fmt::format("rank {} stopped answering at {}", late, place()),
              {late}});
      }
    } catch (const std::system_error& error) {
      const auto gone = static_cast<int>(all.size());
      fail({ErrorCode::peer_lost,
            "launch",
            fmt::format("rank {} left {}: {}", gone, place(), error.code().message()),
            {gone}});
    }
    if (failure_) {
      throw Error(*failure_);
    }
    answer_all(pack(all));
    return all;
  }

  std::string local_address() override { return address_; }

 private:
  struct Guest {
    Applicant card;
    tcp::Socket socket;
  };

  [[nodiscard]] bool all_have_come() const noexcept {
    return !failure_ && std::ssize(guests_) == size() - 1;
  }

  [[nodiscard]] std::vector<int> absent() const {
    std::vector<int> ranks;
    for (int other = 1; other < size(); ++other) {
      if (!guests_.contains(other)) {
        ranks.push_back(other);
      }
    }
    return ranks;
  }

  asio::awaitable<void> keep_door() {
    try {
      while (true) {
        tcp::Socket socket = co_await lobby_.accept_next(acceptor_);
        asio::co_spawn(io(), admit(std::move(socket)), asio::detached);
      }
    } catch (const std::system_error& error) {
      fail_if_out_of_descriptors(error);
    }
  }

  void fail_if_out_of_descriptors(const std::system_error& error) {
    if (acceptor_.is_open() && tcp::lacks_descriptors(error.code())) {
      fail({ErrorCode::resource_exhausted,
            "launch",
            fmt::format("rank 0 has too many open files to meet {} ranks (ulimit -n)", size()),
            {0}});
    }
  }

  // Whatever goes wrong here only ends this connection.
  asio::awaitable<void> admit(tcp::Socket socket) {
    const tcp::TimeLimit limit(socket, handshake_limit);
    try {
      const tcp::Greeting greeting = co_await lobby_.challenge(socket, credentials(), 0);
      if (greeting != tcp::Greeting::trusted) {
        ++strangers_;
        co_return;
      }
    } catch (const std::system_error& error) {
      fail_if_out_of_descriptors(error);
      co_return;
    }
    const std::string note = co_await read_note(socket);
    if (acceptor_.is_open()) {
      const Fields fields = unpack(note, 2);
      seat({Applicant::decode(fields[0], meeting().self.protocol), std::move(socket)},
           std::chrono::milliseconds(number_in(fields[1])));
    }
  }

  void seat(Guest guest, std::chrono::milliseconds patience) {
    const Applicant& self = meeting().self;
    const Applicant& card = guest.card;
    if (card.protocol == self.protocol && card.job_name != self.job_name) {
      ++strangers_;
      tell(guest, {ErrorCode::system, "launch",
                   fmt::format(R"(the port of {} is in use by the job "{}", and this one is "{}")",
                               place(), self.job_name, card.job_name)});
      return;
    }
    // One that has died may be started again. It matters when a seat is contested, or is the last.
    if (guests_.contains(card.rank) || std::ssize(guests_) == size() - 2) {
      for (auto seated = guests_.begin(); seated != guests_.end();) {
        seated = has_left(seated->second) ? guests_.erase(seated) : std::next(seated);
      }
    }
    const auto rival = guests_.find(card.rank);
    if (const auto conflict = self.conflict_with(card)) {
      fail(*conflict);
    } else if (card.rank == 0 || rival != guests_.end()) {
      fail((card.rank == 0 ? self : rival->second.card).duplicated_by(card));
    }
    if (failure_) {
      tell(guest, *failure_);
    } else if (card.rank > 0 && card.rank < size()) {
      // The first to run out of time ends it for all, so that all can be told who is missing.
      deadline_ = std::min(deadline_, TimePoint::clock::now() + patience);
      // A guest of this host may have come by an address that leads nowhere else.
      const auto reached =
          parse_address(guest.socket.local_endpoint().address().to_string()).value();
      const auto origin = parse_address(guest.socket.remote_endpoint().address().to_string());
      if (address_.empty() || (!is_loopback(reached) && reached != origin)) {
        address_ = reached;
      }
      const int rank = card.rank;
      guests_.emplace(rank, std::move(guest));
    }
  }

  asio::awaitable<void> collect(Fields& all) {
    for (auto& entry : guests_) {
      std::string note = co_await read_note(entry.second.socket);
      all.push_back(std::move(note));
    }
  }

  void answer_all(const std::string& value) {
    if (!run(deliver(note_of(pack(Fields{"", value}))), next_deadline())) {
      throw Error(ErrorCode::timeout, "launch", "a rank stopped listening to " + place());
    }
  }

  asio::awaitable<void> deliver(std::string note) {
    for (auto& entry : guests_) {
      try {
        co_await tcp::write_all(entry.second.socket, note);
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next read names it
      }
    }
  }

  static bool has_left(Guest& guest) {
    char next = 0;
    return recv(guest.socket.native_handle(), &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
  }

  static void tell(Guest& guest, const Error& error) {
    asio::error_code gone;
    asio::write(guest.socket, asio::buffer(note_of(pack(Fields{pack(error), ""}))), gone);
  }

  void fail(const Error& error) {
    if (!failure_) {
      failure_ = error;
      deadline_ = std::min(deadline_, TimePoint::clock::now() + lingering);
      for (auto& entry : guests_) {
        tell(entry.second, error);
      }
    }
  }

  tcp::Acceptor acceptor_;
  tcp::Lobby lobby_;
  TimePoint deadline_;
  std::map<int, Guest> guests_;
  std::string address_;
  int strangers_ = 0;
  std::optional<Error> failure_;
};

}  // namespace

std::unique_ptr<Rendezvous> host_meeting(const Meeting& meeting, const std::string& address,
                                         std::string remark) {
  return std::make_unique<TcpHost>(meeting, address, std::move(remark));
}

}  // namespace antiphon
