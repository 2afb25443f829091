#include "transport/tcp/lobby.hpp"

#include <asio/use_awaitable.hpp>

#include <sys/resource.h>

#include <algorithm>

namespace antiphon::tcp {

namespace {

/// A small share of what the program may open.
std::size_t lobby_capacity() noexcept {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 16, 8, 256);
}

}  // namespace

class Lobby::Place {
 public:
  Place(std::shared_ptr<Places> places, Socket& socket)
      : places_(std::move(places)), socket_(&socket) {
    places_->push_back(socket_);
  }
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;
  ~Place() { places_->remove(socket_); }

 private:
  std::shared_ptr<Places> places_;
  Socket* socket_;
};

Lobby::Lobby() : capacity_(lobby_capacity()) {}

void Lobby::drop_oldest() noexcept {
  if (!places_->empty()) {
    asio::error_code ignored;
    places_->front()->close(ignored);  // NOLINT(bugprone-unused-return-value)
    places_->pop_front();
  }
}

asio::awaitable<Socket> Lobby::accept_next(Acceptor& acceptor) {
  while (true) {
    // Without descriptors, accepting fails even if nobody is there.
    co_await acceptor.async_wait(Acceptor::wait_read, asio::use_awaitable);
    try {
      co_return co_await tcp::accept_next(acceptor);
    } catch (const std::system_error& error) {
      if (!lacks_descriptors(error.code()) || places_->empty()) {
        throw;
      }
    }
    // Those inside may be ranks, for whom a moment is enough.
    co_await pause(acceptor.get_executor(), std::chrono::milliseconds(20));
    drop_oldest();
  }
}

asio::awaitable<Greeting> Lobby::challenge(Socket& socket, const Credentials& credentials,
                                           int listener) {
  if (places_->size() >= capacity_) {
    drop_oldest();
  }
  const Place place(places_, socket);
  co_return co_await tcp::challenge(socket, credentials, listener);
}

}  // namespace antiphon::tcp
