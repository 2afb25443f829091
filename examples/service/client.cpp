// Makes 100 calls at once, of which one passes its deadline and one is cancelled, and stops the
// service while the slowest are still running.
//
//     build/release/bin/service_client PORT

#include <antiphon/antiphon.hpp>

#include "protocol.hpp"

#include <array>
#include <iostream>

int main(int argc, char** argv) try {
  using namespace std::chrono_literals;
  constexpr std::size_t stalled = 17;
  constexpr std::size_t cancelled = 42;
  constexpr std::array primes_below{0, 4, 25, 168, 1229};  // each power of ten

  const std::string port = argc == 2 ? argv[1] : "";
  if (!service::is_port(port)) {
    std::cerr << "usage: service_client PORT\n";
    return port == "--help" ? 0 : 2;
  }
  const auto runtime = antiphon::Runtime::standalone();
  const auto channel = runtime.connect("127.0.0.1:" + port);
  // The service may still be starting, and a call waits for it until the timeout.
  channel.call(service::count_primes, antiphon::parts(service::Job{}), {.timeout = 10s}).get();

  std::vector<antiphon::Future<antiphon::Message>> calls(100);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const int limit = std::array{1, 10, 100, 1000, 10'000}.at(i % 5);
    const int delay_ms =
        i == stalled || i == cancelled ? 3'600'000 : static_cast<int>(i * 37 % 200);
    calls[i] = channel.call(service::count_primes, antiphon::parts(service::Job{limit, delay_ms}),
                            {.timeout = i == stalled ? 500ms : 60s});
  }
  channel.call(service::stop).get();
  calls[cancelled].cancel();

  std::size_t right = 0;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    try {
      right += calls[i].get().value<int>() == primes_below.at(i % 5) ? 1U : 0U;
    } catch (const antiphon::Error& error) {
      std::cout << "call " << i << ": " << error.what() << '\n';
      right += i == stalled && error.code() == antiphon::ErrorCode::timeout ? 1U : 0U;
      right += i == cancelled && error.code() == antiphon::ErrorCode::cancelled ? 1U : 0U;
    }
  }
  std::cout << right << " of " << calls.size() << " calls have ended as expected\n";
  return right == calls.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "service_client: " << error.what() << '\n';
  return 1;
}
