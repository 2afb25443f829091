// A service that counts primes. Rank 0 takes the clients' calls, and asks every rank for its share:
//
//     mpirun -n 3 build/release/bin/service 7000 &
//     build/release/bin/service_client 7000

#include <antiphon/antiphon.hpp>

#include "protocol.hpp"

#include <algorithm>
#include <iostream>

namespace {

using antiphon::Future;
using antiphon::rpc::Reply;
using antiphon::rpc::Request;

constexpr int max_limit = 1'000'000;

/// Counts the primes in this rank's share of the numbers.
Future<Reply> count_share(antiphon::Group world, service::Job job) {
  if (job.limit > max_limit) {
    throw std::out_of_range("the limit may be at most " + std::to_string(max_limit));
  }
  if (world.rank() == world.size() - 1) {
    co_await world.timer().sleep_for(std::chrono::milliseconds(job.delay_ms));
  }
  int count = 0;
  for (int number = 2 + world.rank(); number < job.limit; number += world.size()) {
    int divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) {
      ++divisor;
    }
    count += divisor * divisor > number ? 1 : 0;
  }
  co_return Reply(count);
}

/// The calls to the ranks have the client's deadline, and are cancelled if the client cancels.
Future<Reply> count_all(std::vector<antiphon::rpc::Channel> ranks, Request request) {
  std::vector<Future<antiphon::Message>> shares(ranks.size());
  std::ranges::transform(ranks, shares.begin(), [&](const antiphon::rpc::Channel& rank) {
    return rank.call(service::count_primes, antiphon::parts(request.value<service::Job>()),
                     {.deadline = request.deadline()});
  });
  int total = 0;
  for (const antiphon::Message& share : co_await when_all_or_cancel(std::move(shares))) {
    total += share.value<int>();
  }
  co_return Reply(total);
}

void serve_clients(const antiphon::Runtime& runtime, const std::string& port) {
  std::vector<antiphon::rpc::Channel> ranks;
  while (std::ssize(ranks) < runtime.world().size()) {
    ranks.push_back(runtime.world().channel(static_cast<int>(ranks.size())));
  }
  antiphon::Promise<void> stop;
  const antiphon::Listener listener = runtime.listen("127.0.0.1:" + port);
  antiphon::rpc::Server server = listener.serve({.max_in_flight_per_client = 128});
  server.on(service::count_primes,
            [&](Request request) { return count_all(ranks, std::move(request)); });
  auto stopped = stop.get_future();
  server.on(service::stop, [&](const Request&) { stop.set_value(); });
  std::cout << "listening at " << listener.address() << '\n' << std::flush;
  stopped.get();
  server.drain().get();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string port = argc > 1 ? argv[1] : "0";
  if (argc > 2 || !service::is_port(port)) {
    std::cerr << "usage: service [PORT]\n";
    return port == "--help" ? 0 : 2;
  }
  const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();
  // Rank 0 is this server's only client, and makes the calls of all the service's clients.
  antiphon::rpc::Server server = world.serve({.max_in_flight_per_client = 4096});
  server.on(service::count_primes, [&](const Request& request) {
    return count_share(world, request.value<service::Job>());
  });
  if (world.rank() == 0) {
    serve_clients(runtime, port);
  }
  world.barrier({.timeout = antiphon::no_timeout}).get();
  std::cout << "rank " + std::to_string(world.rank()) + " has stopped\n";
} catch (const std::exception& error) {
  std::cerr << "service: " << error.what() << '\n';
  return 1;
}
