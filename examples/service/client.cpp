// Sends the service 100 requests at once, of which one stalls and one is cancelled, and stops the
// service while the slowest are still running. The client does not use Antiphon.
//
//     build/release/bin/service_client PORT

#include <utility>
// Asio 1.22 needs that header before its own.
#include <asio/ip/tcp.hpp>

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace {

using Connection = asio::ip::tcp::iostream;
using Clock = std::chrono::steady_clock;

constexpr int requests = 100;
constexpr int stalled = 17;
constexpr int cancelled = 42;

int limit_of(int request) { return 1000 + (200 * request); }

std::string line_for(int request) {
  // The stalled and the cancelled request would succeed if the service waited out their delays. The
  // delays also make the last rank run the requests in a different order from the other ranks.
  const std::string times = request == stalled     ? " 500 3000"
                            : request == cancelled ? " 60000 3000"
                                                   : " 60000 " + std::to_string(request * 37 % 200);
  return std::to_string(limit_of(request)) + times + '\n';
}

std::string expected_for(int request) {
  std::vector<bool> is_prime(static_cast<std::size_t>(limit_of(request)), true);
  for (std::size_t factor = 2; factor < is_prime.size(); ++factor) {
    for (std::size_t product = 2 * factor; product < is_prime.size(); product += factor) {
      is_prime[product] = false;
    }
  }
  return "ok " + std::to_string(std::count(is_prime.begin() + 2, is_prime.end(), true));
}

/// Returns whether the reply is right.
bool await_reply(int request, Connection connection, Clock::time_point start) {
  if (request == cancelled) {
    std::this_thread::sleep_until(start + std::chrono::milliseconds(250));
    connection << "cancel\n" << std::flush;
  }
  std::string reply;
  std::getline(connection, reply);
  if (reply == expected_for(request)) {
    return request != stalled && request != cancelled;
  }
  const auto time = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
  std::cout << "request " + std::to_string(request) + ", after " + std::to_string(time.count()) +
                   " ms: " + reply + '\n';
  return (request == stalled && reply.find("timed out") != std::string::npos) ||
         (request == cancelled && reply.find("cancelled") != std::string::npos);
}

Connection send(const std::string& port, const std::string& line) {
  Connection connection("127.0.0.1", port);
  if (!(connection << line << std::flush)) {
    throw std::runtime_error("port " + port + ": " + connection.error().message());
  }
  return connection;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string port =
      argc == 2 ? argv[1] : throw std::runtime_error("give it the service's port");
  std::vector<std::future<bool>> replies(requests);
  for (int request = 0; auto& reply : replies) {
    reply = std::async(std::launch::async, await_reply, request, send(port, line_for(request)),
                       Clock::now());
    ++request;
  }
  std::string word;
  send(port, "stop\n") >> word;

  const auto right = std::ranges::count_if(replies, [](auto& reply) { return reply.get(); });
  std::cout << right << " of " << requests << " replies are as expected\n";
  return right == requests && word == "ok" ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "service_client: " << error.what() << '\n';
  return 1;
}
