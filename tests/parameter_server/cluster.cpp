#include "tests/parameter_server/cluster.hpp"

#include <spawn.h>

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <numeric>
#include <thread>

namespace test {

antiphon::Runtime start_runtime() { return antiphon::Runtime::standalone(); }

void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 2min;
  while (!condition()) {
    BOOST_REQUIRE_MESSAGE(std::chrono::steady_clock::now() < deadline, "an event never came");
    std::this_thread::sleep_for(1ms);
  }
}

Keys first_keys(std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), ps::Key{0});
  return keys;
}

Floats pulled(const ps::SparseTable& table, const Keys& keys) {
  Floats values(keys.size() * table.width());
  table.pull(keys, values).get();
  return values;
}

Floats pulled(const ps::DenseTable& table) {
  Floats values(table.size());
  table.pull(values).get();
  return values;
}

ps::ServerOptions counter_options(std::size_t width) {
  return {.tables = {{.name = "counters", .width = width, .optimizer = ps::sgd(1)},
                     {.name = "totals", .size = 600, .optimizer = ps::sgd(1)}}};
}

antiphon::Future<void> count_up(const ps::SparseTable& table, const Keys& keys) {
  const auto gradients = std::make_shared<Floats>(keys.size() * table.width(), -1.0F);
  return table.push(keys, *gradients).then([gradients] {});
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "antiphon-ps-XXXXXX";
  BOOST_REQUIRE(mkdtemp(name.data()) != nullptr);
  path = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

LocalServers::LocalServers(ps::ServerOptions options, int shards)
    : servers(static_cast<std::size_t>(shards)), options_(std::move(options)) {
  options_.shards = shards;
  for (std::size_t shard = 0; shard < servers.size(); ++shard) {
    addresses.push_back(listeners.emplace_back(runtime.listen("127.0.0.1:0")).address());
    start(shard);
  }
}

void LocalServers::start(std::size_t shard) {
  options_.shard = static_cast<int>(shard);
  servers[shard].emplace(runtime, listeners[shard], options_);
}

ps::Worker LocalServers::connect(const ps::WorkerOptions& options) const {
  return ps::connect(worker_runtime, addresses, options).get();
}

ReservedAddress::ReservedAddress() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int yes = 1;
  BOOST_REQUIRE(socket_ >= 0 && bind(socket_, generic, size) == 0 &&
                getsockname(socket_, generic, &size) == 0 &&
                setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0);
  text = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

ReservedAddress::~ReservedAddress() { close(socket_); }

Child::Child(const std::string& role, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {"parameter_server_tests", "--run_test=children/" + role, "--"});
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](auto& word) { return word.data(); });
  BOOST_REQUIRE(posix_spawn(&id_, "/proc/self/exe", nullptr, nullptr, pointers.data(), environ) ==
                0);
}

Child::~Child() {
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Child::freeze() const {
  int status = 0;
  BOOST_REQUIRE(kill(id_, SIGSTOP) == 0 && waitpid(id_, &status, WUNTRACED) == id_ &&
                WIFSTOPPED(status));
}

void Child::thaw() const { BOOST_REQUIRE(kill(id_, SIGCONT) == 0); }

}  // namespace test
