#include "transport/tcp/connection_manager.hpp"

#include "runtime/loop/poller.hpp"
#include "runtime/system/fork.hpp"
#include "transport/tcp/handshake.hpp"
#include "transport/tcp/pending_accepts.hpp"

#include <asio/io_context.hpp>
#include <fmt/format.h>

#include <fcntl.h>
#include <sys/socket.h>

#include <cstring>

namespace antiphon {
namespace {

/// How long a TCP connect may take, and how long a client has to prove the secret.
constexpr std::chrono::seconds connect_limit{30};
constexpr std::chrono::milliseconds retry_pause{20};
/// When two ranks connect to each other, the higher rank retries for this long. That is longer than
/// the lower rank's attempt can take to fail.
constexpr auto simultaneous_connect_limit = 2 * connect_limit;
/// How long to wait for a free descriptor, or for a probed listener to answer.
constexpr std::chrono::seconds short_wait_limit{1};

bool is_hang_up(std::error_code error) noexcept {
  return error == asio::error::eof || error == asio::error::connection_reset ||
         error == asio::error::broken_pipe;
}

/// For the end of a task without which peers would wait for ever. The loop catches the exception.
void halt_if_out_of_memory(const std::exception_ptr& thrown) {
  if (thrown && Error::from(thrown).code() == ErrorCode::resource_exhausted) {
    std::rethrow_exception(thrown);
  }
}

}  // namespace

TcpListener::TcpListener(const SocketAddress& wanted) try : endpoint(wanted) {
  asio::io_context io;
  tcp::Acceptor acceptor = tcp::listen_at(io.get_executor(), endpoint);
  endpoint.port = acceptor.local_endpoint().port();
  if (endpoint.address.empty()) {
    endpoint.address = acceptor.local_endpoint().address().to_string();
  }
  socket = Descriptor(acceptor.release());
  copy = Descriptor(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) {
    throw std::system_error(errno, std::system_category());
  }
  close_on_fork(copy.get());
} catch (const std::system_error& error) {
  throw_system_error("listen on " + (wanted.port == 0 ? wanted.address : to_string(wanted)),
                     error.code().value());
}

/// The coroutines that run on the poller. Each keeps the manager alive, and is destroyed with the
/// poller at the latest.
struct ConnectionManager::Tasks {
  using Self = std::shared_ptr<ConnectionManager>;

  static tcp::Task<void> accept_loop(Self self, tcp::Acceptor acceptor) {
    tcp::PendingAccepts pending;
    bool has_warned = false;
    while (true) {
      try {
        tcp::Socket socket = co_await pending.accept(acceptor);
        tcp::spawn(acceptor.get_executor(), handle_incoming(self, pending, std::move(socket)));
        has_warned = false;  // NOLINT(clang-analyzer-deadcode.DeadStores): it overlooks exceptions
        continue;
      } catch (const std::system_error& error) {
        if (!tcp::is_out_of_descriptors(error.code())) {
          co_return;
        }
      }
      if (!std::exchange(has_warned, true)) {
        self->config_.log.warning(
            "a connection must wait, since this rank has too many open files");
      }
      // The client stays in the kernel's accept queue meanwhile.
      co_await tcp::sleep_for(acceptor.get_executor(), retry_pause);
    }
  }

  // An exception ends only this connection.
  static tcp::Task<void> handle_incoming(Self self, tcp::PendingAccepts pending,
                                         tcp::Socket socket) {
    const tcp::TimeLimit limit(socket, connect_limit);
    const std::string client_address = socket.remote_endpoint().address().to_string();
    const tcp::Handshake outcome =
        co_await pending.authenticate(socket, self->config_.credentials, self->config_.self);
    if (outcome != tcp::Handshake::trusted) {
      self->config_.log.warning(fmt::format("refused {}, which {}", client_address,
                                            outcome == tcp::Handshake::other_user
                                                ? "belongs to another user"
                                                : "does not know the job's secret"));
      co_return;
    }
    TcpName peer = 0;
    const std::string id = co_await tcp::read_exactly(socket, sizeof peer);
    std::memcpy(&peer, id.data(), sizeof peer);
    self->report({peer, Event::Kind::incoming, Descriptor(socket.release()), std::nullopt});
  }

  static tcp::Task<void> connect(Self self, TcpName peer, SocketAddress endpoint,
                                 asio::any_io_executor executor) {
    const std::string address = to_string(endpoint);
    Event event{
        peer, Event::Kind::outgoing, {}, LinkFailure{"the attempt to connect to it was abandoned"}};
    const TimePoint start = TimePoint::clock::now();
    while (self->is_connecting(peer)) {
      tcp::Socket socket(executor);
      try {
        const bool trusted = co_await try_connect(self->config_, socket, peer, endpoint);
        if (trusted) {
          event.socket = Descriptor(socket.release());
          event.failure.reset();
        } else {
          event.failure = LinkFailure{fmt::format("another program now listens at {}", address),
                                      ErrorCode::peer_left};
        }
        break;
      } catch (const std::system_error& error) {
        auto [failure, retry_time] =
            classify_error(error.code(), address, self->config_.retry_time);
        event.failure = std::move(failure);
        if (TimePoint::clock::now() - start >= retry_time) {
          break;
        }
      } catch (const std::bad_alloc&) {
        event.failure = LinkFailure{"out of memory", ErrorCode::resource_exhausted};
        break;
      } catch (const std::exception& error) {
        event.failure = LinkFailure{error.what()};
        break;
      }
      co_await tcp::sleep_for(executor, retry_pause);
    }
    self->report(std::move(event));
  }

  /// Returns whether the listener belongs to the job.
  static tcp::Task<bool> try_connect(const TcpConfig& config, tcp::Socket& socket, TcpName peer,
                                     const SocketAddress& endpoint) {
    {
      // The handshake has no time limit, because a peer that answers slowly is still alive.
      const tcp::TimeLimit limit(socket, connect_limit);
      co_await tcp::connect_to(socket, endpoint);
    }
    const tcp::Handshake outcome = co_await tcp::client_handshake(socket, config.credentials, peer);
    if (outcome != tcp::Handshake::trusted) {
      co_return false;
    }
    std::string id(reinterpret_cast<const char*>(&config.self), sizeof config.self);
    co_await tcp::write_all(socket, std::move(id));
    co_await tcp::read_exactly(socket, sizeof accepted_byte);
    co_return true;
  }

  /// The failure to report for an attempt that ended with `error`, and how long to retry before
  /// that.
  static std::pair<LinkFailure, Duration> classify_error(std::error_code error,
                                                         const std::string& address,
                                                         Duration retry_time) {
    if (is_hang_up(error)) {
      return {{fmt::format("it keeps closing the connection at {}", address)},
              simultaneous_connect_limit};
    }
    if (tcp::is_out_of_descriptors(error)) {
      return {{"this rank has too many open files", ErrorCode::resource_exhausted},
              std::min<Duration>(short_wait_limit, retry_time)};
    }
    if (error == asio::error::connection_refused) {
      return {{fmt::format("nothing listens at {} any more", address), ErrorCode::peer_left}, {}};
    }
    const std::string reason = error == asio::error::operation_aborted
                                   ? fmt::format("no answer in {} s", connect_limit.count())
                                   : error.message();
    return {{fmt::format("could not connect to {}: {} (ANTIPHON_INTERFACE or `network_interface` "
                         "chooses a rank's address)",
                         address, reason)},
            retry_time};
  }

  static tcp::Task<void> probe(Self self, TcpName peer, SocketAddress endpoint,
                               asio::any_io_executor executor) {
    const TimePoint deadline = TimePoint::clock::now() + short_wait_limit;
    bool has_gone = false;
    // A process that is exiting may still accept a connection, and then resets it.
    for (bool again = true; again && TimePoint::clock::now() < deadline;) {
      tcp::Socket socket(executor);
      const tcp::TimeLimit limit(socket, short_wait_limit);
      try {
        co_await tcp::connect_to(socket, endpoint);
        const tcp::Handshake outcome =
            co_await tcp::client_handshake(socket, self->config_.credentials, peer);
        has_gone = outcome != tcp::Handshake::trusted;
        again = false;
      } catch (const std::system_error& error) {
        has_gone = error.code() == asio::error::connection_refused;
        again = is_hang_up(error.code());
      }
    }
    self->report({peer,
                  Event::Kind::probe,
                  {},
                  has_gone ? LinkFailure::hang_up()
                           : LinkFailure{"the connection to it was closed, but it may be alive"}});
  }
};

void ConnectionManager::listen(Poller& poller) {
  poller.post([self = shared_from_this()](asio::io_context& io) {
    tcp::spawn(io.get_executor(),
               Tasks::accept_loop(self, tcp::adopt_acceptor(io, self->listener_.endpoint,
                                                            self->listener_.copy.release())),
               halt_if_out_of_memory);
  });
}

void ConnectionManager::close() noexcept {
  shutdown(listener_.socket.get(), SHUT_RDWR);
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  events_.clear();
}

void ConnectionManager::connect(Poller& poller, TcpName peer, const SocketAddress& endpoint) {
  {
    const std::scoped_lock lock(mutex_);
    connecting_.insert(peer);
  }
  poller.post([self = shared_from_this(), peer, endpoint](asio::io_context& io) {
    tcp::spawn(io.get_executor(), Tasks::connect(self, peer, endpoint, io.get_executor()),
               halt_if_out_of_memory);
  });
}

void ConnectionManager::probe(Poller& poller, TcpName peer, const SocketAddress& endpoint) {
  poller.post([self = shared_from_this(), peer, endpoint](asio::io_context& io) {
    tcp::spawn(io.get_executor(), Tasks::probe(self, peer, endpoint, io.get_executor()),
               halt_if_out_of_memory);
  });
}

void ConnectionManager::stop_connecting(TcpName peer) {
  const std::scoped_lock lock(mutex_);
  connecting_.erase(peer);
}

bool ConnectionManager::is_connecting(TcpName peer) {
  const std::scoped_lock lock(mutex_);
  return connecting_.contains(peer);
}

void ConnectionManager::report(Event event) {
  const std::scoped_lock lock(mutex_);
  if (!closed_) {
    events_.push_back(std::move(event));
    has_events_.store(true);
  }
}

std::vector<ConnectionManager::Event> ConnectionManager::take_events() {
  const std::scoped_lock lock(mutex_);
  has_events_.store(false);
  return std::exchange(events_, {});
}

}  // namespace antiphon
