#include "transport/tcp/switchboard.hpp"

#include "runtime/loop/poller.hpp"
#include "runtime/system/fork.hpp"
#include "transport/tcp/handshake.hpp"
#include "transport/tcp/lobby.hpp"

#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/io_context.hpp>
#include <fmt/core.h>

#include <fcntl.h>
#include <sys/socket.h>

#include <cstring>

namespace antiphon {
namespace {

/// For a host to accept a connection, and for a caller to prove itself.
constexpr std::chrono::seconds connect_limit{30};
constexpr std::chrono::milliseconds redial_pause{20};
/// Longer than the call of the other end, for which this one gives way, can take to fail.
constexpr auto give_way_limit = 2 * connect_limit;
/// For descriptors to become free, and for a listener to show that it is alive.
constexpr std::chrono::seconds brief_limit{1};

bool is_hang_up(std::error_code error) noexcept {
  return error == asio::error::eof || error == asio::error::connection_reset ||
         error == asio::error::broken_pipe;
}

}  // namespace

TcpListener::TcpListener(const std::string& address) try : endpoint{address} {
  asio::io_context io;
  tcp::Acceptor acceptor = tcp::listen_at(io.get_executor(), endpoint);
  endpoint.port = acceptor.local_endpoint().port();
  socket = Descriptor(acceptor.release());
  copy = Descriptor(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) {
    throw std::system_error(errno, std::system_category());
  }
  withhold_from_children(copy.get());
} catch (const std::system_error& error) {
  errno = error.code().value();
  throw_system_error(fmt::format("listen on {}", address));
}

/// The coroutines. Each keeps the switchboard alive, and ends with the poller at the latest.
struct Switchboard::Operator {
  using Self = std::shared_ptr<Switchboard>;

  static asio::awaitable<void> take_calls(Self self, tcp::Acceptor acceptor) {
    tcp::Lobby lobby;
    bool has_warned = false;
    while (true) {
      try {
        tcp::Socket socket = co_await lobby.accept_next(acceptor);
        asio::co_spawn(acceptor.get_executor(), take_call(self, lobby, std::move(socket)),
                       asio::detached);
        has_warned = false;  // NOLINT(clang-analyzer-deadcode.DeadStores): it overlooks exceptions
        continue;
      } catch (const std::system_error& error) {
        if (!tcp::lacks_descriptors(error.code())) {
          co_return;
        }
      }
      if (!std::exchange(has_warned, true)) {
        self->log_.warning("a connection must wait, since this rank has too many open files");
      }
      co_await tcp::pause(acceptor.get_executor(), redial_pause);  // The caller stays queued.
    }
  }

  // Whatever goes wrong here only ends this connection.
  static asio::awaitable<void> take_call(Self self, tcp::Lobby lobby, tcp::Socket socket) {
    const tcp::TimeLimit limit(socket, connect_limit);
    const std::string caller = socket.remote_endpoint().address().to_string();
    const tcp::Greeting greeting =
        co_await lobby.challenge(socket, self->credentials_, self->rank_);
    if (greeting != tcp::Greeting::trusted) {
      self->log_.warning(fmt::format("turned away {}, which {}", caller,
                                     greeting == tcp::Greeting::other_user
                                         ? "belongs to another user"
                                         : "does not know the job's secret"));
      co_return;
    }
    int peer = 0;
    const std::string card = co_await tcp::read_exactly(socket, sizeof peer);
    std::memcpy(&peer, card.data(), sizeof peer);
    self->report({peer, Event::Kind::incoming, Descriptor(socket.release()), std::nullopt});
  }

  static asio::awaitable<void> make_call(Self self, int peer, asio::any_io_executor executor) {
    const std::string place = to_string(self->endpoints_[static_cast<std::size_t>(peer)]);
    Event event{peer, Event::Kind::outgoing, {}, LinkFailure{"the call to it was given up"}};
    const TimePoint start = TimePoint::clock::now();
    while (self->is_calling(peer)) {
      tcp::Socket socket(executor);
      try {
        const bool trusted = co_await dial(*self, socket, peer);
        if (trusted) {
          event.socket = Descriptor(socket.release());
          event.failure.reset();
        } else {
          event.failure = LinkFailure{fmt::format("another program now listens at {}", place),
                                      ErrorCode::peer_left};
        }
        break;
      } catch (const std::system_error& error) {
        auto [failure, patience] = judge(error.code(), place, self->patience_);
        event.failure = std::move(failure);
        if (TimePoint::clock::now() - start >= patience) {
          break;
        }
      } catch (const std::exception& error) {
        event.failure = LinkFailure{error.what()};
        break;
      }
      co_await tcp::pause(executor, redial_pause);
    }
    self->report(std::move(event));
  }

  /// Returns whether the listener belongs to the job.
  static asio::awaitable<bool> dial(const Switchboard& self, tcp::Socket& socket, int peer) {
    {
      // The rest has no limit: a peer that is slow to answer has not gone.
      const tcp::TimeLimit limit(socket, connect_limit);
      co_await tcp::connect_to(socket, self.endpoints_[static_cast<std::size_t>(peer)]);
    }
    const tcp::Greeting greeting = co_await tcp::respond(socket, self.credentials_, peer);
    if (greeting != tcp::Greeting::trusted) {
      co_return false;
    }
    std::string card(reinterpret_cast<const char*>(&self.rank_), sizeof self.rank_);
    co_await tcp::write_all(socket, std::move(card));
    co_await tcp::read_exactly(socket, sizeof welcome);
    co_return true;
  }

  /// What a failed call means, and for how long to try again.
  static std::pair<LinkFailure, Duration> judge(std::error_code error, const std::string& place,
                                                Duration patience) {
    if (is_hang_up(error)) {
      return {{fmt::format("it keeps hanging up at {}", place)}, give_way_limit};
    }
    if (tcp::lacks_descriptors(error)) {
      return {{"this rank has too many open files", ErrorCode::resource_exhausted},
              std::min<Duration>(brief_limit, patience)};
    }
    if (error == asio::error::connection_refused) {
      return {{fmt::format("nothing listens at {} any more", place), ErrorCode::peer_left}, {}};
    }
    const std::string reason = error == asio::error::operation_aborted
                                   ? fmt::format("no answer in {} s", connect_limit.count())
                                   : error.message();
    return {{fmt::format("could not connect to {}: {} (ANTIPHON_INTERFACE or `network_interface` "
                         "chooses a rank's address)",
                         place, reason)},
            patience};
  }

  static asio::awaitable<void> examine(Self self, int peer, asio::any_io_executor executor) {
    const TimePoint deadline = TimePoint::clock::now() + brief_limit;
    bool has_gone = false;
    // A process that is ending may yet accept a connection, and then resets it.
    for (bool again = true; again && TimePoint::clock::now() < deadline;) {
      tcp::Socket socket(executor);
      const tcp::TimeLimit limit(socket, brief_limit);
      try {
        co_await tcp::connect_to(socket, self->endpoints_[static_cast<std::size_t>(peer)]);
        const tcp::Greeting greeting = co_await tcp::respond(socket, self->credentials_, peer);
        has_gone = greeting != tcp::Greeting::trusted;
        again = false;
      } catch (const std::system_error& error) {
        has_gone = error.code() == asio::error::connection_refused;
        again = is_hang_up(error.code());
      }
    }
    self->report({peer,
                  Event::Kind::autopsy,
                  {},
                  has_gone ? LinkFailure::hang_up()
                           : LinkFailure{"the connection to it was closed, but it may be alive"}});
  }
};

Switchboard::Switchboard(TcpListener listener, Directory directory, Log log)
    : rank_(directory.rank),
      listener_(std::move(listener)),
      endpoints_(std::move(directory.endpoints)),
      credentials_(std::move(directory.credentials)),
      patience_(directory.patience),
      log_(std::move(log)),
      calling_(endpoints_.size()) {}

void Switchboard::listen(Poller& poller) {
  poller.post([self = shared_from_this()](asio::io_context& io) {
    const bool is_v6 = asio::ip::make_address(self->listener_.endpoint.address).is_v6();
    tcp::Acceptor acceptor(io, is_v6 ? asio::ip::tcp::v6() : asio::ip::tcp::v4(),
                           self->listener_.copy.release());
    asio::co_spawn(io, Operator::take_calls(self, std::move(acceptor)), asio::detached);
  });
}

void Switchboard::close() noexcept {
  shutdown(listener_.socket.get(), SHUT_RDWR);
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  events_.clear();
}

void Switchboard::call(Poller& poller, int peer) {
  {
    const std::scoped_lock lock(mutex_);
    calling_[static_cast<std::size_t>(peer)] = true;
  }
  poller.post([self = shared_from_this(), peer](asio::io_context& io) {
    asio::co_spawn(io, Operator::make_call(self, peer, io.get_executor()), asio::detached);
  });
}

void Switchboard::examine(Poller& poller, int peer) {
  poller.post([self = shared_from_this(), peer](asio::io_context& io) {
    asio::co_spawn(io, Operator::examine(self, peer, io.get_executor()), asio::detached);
  });
}

void Switchboard::stop_calling(int peer) {
  const std::scoped_lock lock(mutex_);
  calling_[static_cast<std::size_t>(peer)] = false;
}

bool Switchboard::is_calling(int peer) {
  const std::scoped_lock lock(mutex_);
  return calling_[static_cast<std::size_t>(peer)];
}

void Switchboard::report(Event event) {
  const std::scoped_lock lock(mutex_);
  if (!closed_) {
    events_.push_back(std::move(event));
    has_events_.store(true);
  }
}

std::vector<Switchboard::Event> Switchboard::take_events() {
  const std::scoped_lock lock(mutex_);
  has_events_.store(false);
  return std::exchange(events_, {});
}

}  // namespace antiphon
