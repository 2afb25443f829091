#include "transport/tcp/pending_accepts.hpp"

#include <sys/resource.h>

#include <algorithm>

namespace antiphon::tcp {
namespace {

/// A small share of the descriptors that the process may open.
std::size_t pending_accept_limit() noexcept {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 16, 8, 256);
}

}  // namespace

void PendingAccepts::drop_oldest() noexcept {
  if (!sockets_->empty()) {
    asio::error_code ignored;
    sockets_->front()->close(ignored);  // NOLINT(bugprone-unused-return-value)
    sockets_->pop_front();
  }
}

Task<Socket> PendingAccepts::accept(Acceptor& acceptor) {
  using namespace std::chrono_literals;
  while (true) {
    // Wait first: without a free descriptor, accept fails even when no client is waiting.
    throw_if(co_await AsyncOperation(
        [&](auto handler) { acceptor.async_wait(Acceptor::wait_read, handler); }));
    Socket socket(acceptor.get_executor());
    const std::error_code error =
        co_await AsyncOperation([&](auto handler) { acceptor.async_accept(socket, handler); });
    if (!error) {
      configure(socket);
      co_return socket;
    }
    const bool needs_descriptor = is_out_of_descriptors(error);
    if (!acceptor.is_open() || error == asio::error::invalid_argument ||
        (needs_descriptor && sockets_->empty())) {
      throw std::system_error(error);
    }
    // The pending connections may be ranks, which finish their handshakes within this pause.
    co_await sleep_for(acceptor.get_executor(), 20ms);
    if (needs_descriptor) {
      drop_oldest();
    }
  }
}

std::shared_ptr<void> PendingAccepts::add(Socket& socket) {
  if (sockets_->size() >= pending_accept_limit()) {
    drop_oldest();
  }
  sockets_->push_back(&socket);
  return {&socket, [sockets = sockets_](Socket* finished) { sockets->remove(finished); }};
}

Task<ClientProof> PendingAccepts::read_proof(Socket& socket) {
  const std::shared_ptr<void> entry = add(socket);
  co_return co_await tcp::read_proof(socket);
}

Task<Handshake> PendingAccepts::authenticate(Socket& socket, const Credentials& credentials,
                                             int listener) {
  const ClientProof client = co_await read_proof(socket);
  co_return co_await answer_proof(socket, client, credentials, listener);
}

}  // namespace antiphon::tcp
