// A TCP service that counts primes across all ranks, on Asio's coroutines:
//
//     mpirun -n 3 build/release/bin/service 7000 &
//     build/release/bin/service_client 7000
//
// A client sends one line, "LIMIT DEADLINE_MS DELAY_MS", and gets "ok COUNT" or "error WHY". One
// rank waits for the delay first. A further line, or disconnecting, cancels the request. The line
// "stop" ends the service, once the running requests have been answered.

#include <antiphon/asio.hpp>

#include <asio.hpp>
#include <asio/experimental/awaitable_operators.hpp>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <sstream>
#include <string>

namespace {

using antiphon::async_get;
using antiphon::Group;
using asio::awaitable;
using asio::use_awaitable;
using asio::ip::tcp;
using std::chrono::milliseconds;
using asio::experimental::awaitable_operators::operator||;

constexpr int max_limit = 1'000'000;
constexpr int max_milliseconds = 600'000;
constexpr std::size_t max_line = 100;
constexpr std::chrono::seconds max_silence{10};

struct Job {
  std::uint64_t id = 0;
  int limit = 0;
  int deadline_ms = 0;
  int delay_ms = 0;
};

/// Counts the primes in this rank's share of the numbers below `limit`.
int count_primes(int limit, const Group& world) {
  int count = 0;
  for (int number = 2 + world.rank(); number < limit; number += world.size()) {
    int divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) {
      ++divisor;
    }
    count += divisor * divisor > number ? 1 : 0;
  }
  return count;
}

/// Every rank runs this for every job, in any order. A failure affects only the job's key.
awaitable<std::string> compute(Group world, Job job) try {
  if (world.rank() == world.size() - 1) {
    asio::steady_timer timer(co_await asio::this_coro::executor, milliseconds(job.delay_ms));
    co_await timer.async_wait(use_awaitable);
  }
  auto total =
      world.keyed(job.id).all_reduce(count_primes(job.limit, world), antiphon::ReduceOp::SUM,
                                     {.timeout = milliseconds(job.deadline_ms)});
  co_return "ok " + std::to_string(co_await async_get(std::move(total)));
} catch (const std::exception& error) {
  co_return std::string("error ") + error.what();
}

/// Returns an empty line if the client has disconnected.
awaitable<std::string> read_line(tcp::socket* socket, std::string* unread) try {
  const std::size_t length = co_await asio::async_read_until(
      *socket, asio::dynamic_buffer(*unread, max_line), '\n', use_awaitable);
  std::string line = unread->substr(0, length - 1);
  unread->erase(0, length);
  co_return line;
} catch (const std::system_error&) {
  co_return "";
}

/// Sends the job to all ranks, and cancels it on all ranks if the client sends anything more.
awaitable<std::string> run(Group world, Job job, tcp::socket* socket, std::string* unread) {
  for (int rank = 1; rank < world.size(); ++rank) {
    co_await async_get(world.send(job, rank));
  }
  const auto first = co_await (compute(world, job) || read_line(socket, unread));
  co_return first.index() == 0 ? std::get<0>(first) : "error cancelled by the client";
}

bool parse(const std::string& line, Job& job) {
  return std::istringstream(line) >> job.limit >> job.deadline_ms >> job.delay_ms &&
         job.limit <= max_limit && std::max(job.deadline_ms, job.delay_ms) <= max_milliseconds;
}

awaitable<void> answer(Group world, std::uint64_t id, tcp::socket socket, tcp::acceptor* acceptor) {
  std::string unread;
  asio::steady_timer silence_timer(socket.get_executor(),
                                   max_silence);  // A silent client must not delay a stop.
  const auto said =
      co_await (read_line(&socket, &unread) || silence_timer.async_wait(use_awaitable));
  const std::string line = said.index() == 0 ? std::get<0>(said) : "";

  std::string reply = "error expected LIMIT DEADLINE_MS DELAY_MS";
  if (Job job{.id = id}; parse(line, job)) {
    reply = co_await run(world, job, &socket, &unread);
  } else if (line == "stop") {
    acceptor->close();
    reply = "ok";
  }
  reply += '\n';
  co_await asio::async_write(socket, asio::buffer(reply), use_awaitable);
}

/// Rank 0 accepts the clients' requests.
awaitable<void> listen(Group world, tcp::acceptor* acceptor) {
  std::cout << "listening on port " << acceptor->local_endpoint().port() << '\n' << std::flush;
  for (std::uint64_t id = 0; acceptor->is_open(); ++id) {
    std::error_code error;
    tcp::socket socket =
        co_await acceptor->async_accept(asio::redirect_error(use_awaitable, error));
    if (!error) {
      co_spawn(acceptor->get_executor(), answer(world, id, std::move(socket), acceptor),
               asio::detached);
    }
  }
}

/// The other ranks run jobs, until rank 0 has shut down.
awaitable<void> run_jobs(Group world, asio::io_context* io) {
  const antiphon::MessageStream jobs = world.recv_stream(0);
  while (const auto message = co_await async_get(jobs.next())) {
    co_spawn(*io, compute(world, message->value<Job>()), asio::detached);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const auto runtime = antiphon::Runtime::launch();
  const Group world = runtime.world();
  asio::io_context io;
  tcp::acceptor acceptor(io);
  if (world.rank() == 0) {
    const auto port = static_cast<std::uint16_t>(argc > 1 ? std::stoi(argv[1]) : 0);
    acceptor = tcp::acceptor(io, {asio::ip::address_v4::loopback(), port});
  }
  auto served = co_spawn(io, world.rank() == 0 ? listen(world, &acceptor) : run_jobs(world, &io),
                         asio::use_future);
  io.run();  // Pending futures count as work, so this returns when all is done.
  served.get();
  std::cout << "rank " + std::to_string(world.rank()) + " has stopped\n";
} catch (const std::exception& error) {
  std::cerr << "service: " << error.what() << '\n';
  return 1;
}
