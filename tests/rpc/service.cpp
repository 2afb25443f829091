#include "tests/rpc/service.hpp"

#include "tests/support/memory_store.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

namespace test {
namespace {

rpc::Server with_echo(rpc::Server server) {
  server.on(echo, [](rpc::Request request) { return rpc::Reply(std::move(request.message())); });
  return server;
}

}  // namespace

bool becomes_true(const std::function<bool()>& condition) {
  const TimePoint limit = TimePoint::clock::now() + wait_limit;
  while (!condition()) {
    if (TimePoint::clock::now() > limit) {
      return false;
    }
    std::this_thread::sleep_for(200us);
  }
  return true;
}

void await_condition(const std::function<bool()>& condition, const char* text) {
  if (!becomes_true(condition)) {
    BOOST_FAIL("this never became true: " << text);
  }
}

std::optional<Error> check_outcome(std::optional<Error> error, CallOutcome outcome,
                                   Location place) {
  const std::optional<CallOutcome> actual = error ? error->outcome() : std::nullopt;
  report(actual == outcome, place,
         fmt::format("the outcome of \"{}\" is {}, not {}", error ? error->what() : "a success",
                     actual ? to_string(*actual) : "empty", to_string(outcome)));
  return error;
}

RuntimeOptions service_runtime_options() {
  return {.timeout = wait_limit,
          .network_interface = "lo",
          .secret = job_secret,
          .log_level = LogLevel::off};
}

std::vector<Runtime> launch_ranks(int size, RuntimeOptions options) {
  options.world_size = size;
  options.store = std::make_shared<MemoryStore>();
  std::vector<std::future<Runtime>> launches;
  for (int rank = 0; rank < size; ++rank) {
    options.rank = rank;
    launches.push_back(
        std::async(std::launch::async, [options] { return Runtime::launch(options); }));
  }
  std::vector<Runtime> runtimes;
  runtimes.reserve(launches.size());
  for (std::future<Runtime>& launch : launches) {
    runtimes.push_back(launch.get());
  }
  return runtimes;
}

rpc::Server serve_echo(const Listener& listener, rpc::ServerOptions options) {
  options.secret = service_secret;
  return with_echo(listener.serve(options));
}

rpc::Channel connect_to(const Runtime& runtime, const std::string& address,
                        rpc::ChannelOptions options) {
  options.secret = service_secret;
  return runtime.connect(address, options);
}

bool echoes(const rpc::Channel& channel, std::size_t count) {
  const std::vector<int> sent = numbers(count, 1);
  const Message reply = channel.call(echo, parts(sent)).get();
  return std::ranges::equal(reply.part<int>(), sent);
}

Service::Service(Where where, const RuntimeOptions& options) {
  constexpr int size = 3;
  if (where == Where::group) {
    runtimes_ = launch_ranks(size, options);
    return;
  }
  for (int index = 0; index < size; ++index) {
    runtimes_.push_back(Runtime::standalone(options));
  }
  listener_ = server_runtime().listen("127.0.0.1:0");
}

rpc::Server Service::serve(rpc::ServerOptions options) {
  return listener_ ? serve_echo(*listener_, std::move(options))
                   : with_echo(server_runtime().world().serve(options));
}

rpc::Channel Service::connect(std::size_t client) {
  return listener_ ? connect_to(client_runtime(client), listener_->address(),
                                {.name = fmt::format("client {}", client)})
                   : client_runtime(client).world().channel(0);
}

void HeldCalls::attach(rpc::Server& server) {
  server.on(hold, [this](rpc::Request request) {
    const std::scoped_lock lock(mutex_);
    calls_.push_back({std::move(request), {}});
    return calls_.back().reply.get_future();
  });
}

std::optional<HeldCall> HeldCalls::take_unless(const std::function<bool()>& is_over) {
  AWAIT(size() > 0 || is_over());
  const std::scoped_lock lock(mutex_);
  if (calls_.empty()) {
    return std::nullopt;
  }
  HeldCall call = std::move(calls_.front());
  calls_.pop_front();
  return call;
}

HeldCall HeldCalls::take() {
  return take_unless([] { return false; }).value();
}

std::size_t HeldCalls::size() const {
  const std::scoped_lock lock(mutex_);
  return calls_.size();
}

}  // namespace test
