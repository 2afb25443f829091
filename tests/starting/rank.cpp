// A rank for cases.sh. It joins a job, adds up the ranks' numbers, and prints what it finds.
//
//   store=FOLDER       uses a store that is a folder of files
//   user=ID            becomes that user first
//   socket_user=ID     keeps its user, but opens its sockets as that user
//   capture=INTERFACE  prints whether a message is readable on that interface
//   caller=RANK        in a job of two, only that rank opens the connection
//   mpi=init|world     initialises MPI first; with `world`, launches on MPI_COMM_WORLD

#include <antiphon/antiphon.hpp>

#include "tests/starting/packet_capture.hpp"

#ifdef WITH_MPI
#include <antiphon/mpi.hpp>
#endif

#include <fmt/format.h>

#include <sys/fsuid.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <span>

namespace {

using Arguments = std::map<std::string, std::string>;

class FolderStore final : public antiphon::Store {
 public:
  explicit FolderStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  bool insert(const std::string& key, const std::string& value) override {
    const auto draft = folder_ / std::to_string(getpid());
    std::ofstream(draft) << value;
    std::error_code exists;
    create_hard_link(draft, path_of(key), exists);
    remove(draft);
    return !exists;
  }

  std::optional<std::string> get(const std::string& key) override {
    std::ifstream file(path_of(key));
    return file ? std::optional(std::string(std::istreambuf_iterator<char>(file), {}))
                : std::nullopt;
  }

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string key) const {
    std::ranges::replace(key, '/', '-');
    return folder_ / key;
  }

  std::filesystem::path folder_;
};

antiphon::Runtime join_job(const Arguments& arguments) {
  antiphon::RuntimeOptions options;
  if (arguments.contains("store")) {
    options.store = std::make_shared<FolderStore>(arguments.at("store"));
  }
  if (arguments.contains("user") &&
      setuid(static_cast<uid_t>(std::stoul(arguments.at("user")))) != 0) {
    throw std::runtime_error("could not change the user");
  }
  if (arguments.contains("socket_user")) {
    setfsuid(static_cast<uid_t>(std::stoul(arguments.at("socket_user"))));
  }
#ifdef WITH_MPI
  if (arguments.contains("mpi")) {
    MPI_Init(nullptr, nullptr);
    static_cast<void>(std::atexit([] { MPI_Finalize(); }));
    if (arguments.at("mpi") == "world") {
      return antiphon::launch(MPI_COMM_WORLD, options);
    }
  }
#endif
  return antiphon::Runtime::launch(options);
}

/// A receive would make the other rank connect too, and then either connection might be kept.
void connect_from_one_rank(const antiphon::Runtime& runtime, int caller) {
  const antiphon::Group world = runtime.world();
  if (world.rank() == caller) {
    world.send(1, 1 - caller).get();
    return;
  }
  while (runtime.counters().unmatched_messages == 0 && runtime.counters().ranks_lost == 0) {
    usleep(1000);
  }
  world.recv(0, caller).get();
}

/// Every rank of the job must call it.
void look_for_message(const antiphon::Group& world, const std::string& interface) {
  constexpr std::string_view phrase = "a confidential gradient ";
  std::string message;
  while (message.size() < 8000) {
    message += phrase;
  }
  const test::PacketCapture capture(interface);
  world.barrier().get();
  for (int root = 0; root < world.size(); ++root) {
    world.broadcast(message, root).get();
  }
  world.barrier().get();
  const std::string packets = capture.take();
  fmt::print("on the wire: {}\n", packets.find(phrase) != std::string::npos ? "plaintext"
                                  : packets.size() > 2 * message.size()     ? "ciphertext"
                                                                            : "nothing");
}

}  // namespace

int main(int argc, char** argv) try {
  Arguments arguments;
  for (const std::string argument : std::span(argv, static_cast<std::size_t>(argc)).subspan(1)) {
    arguments[argument.substr(0, argument.find('='))] = argument.substr(argument.find('=') + 1);
  }
  const antiphon::Runtime runtime = join_job(arguments);
  const antiphon::Group world = runtime.world();
  if (arguments.contains("caller")) {
    connect_from_one_rank(runtime, std::stoi(arguments.at("caller")));
  }
  fmt::print("a job of {}, with the sum {}\n", world.size(),
             world.all_reduce(world.rank() + 1).get());
  for (int peer = 0; peer < world.size(); ++peer) {
    fmt::print("to {}: {}: {}\n", peer, runtime.transport_to(peer), runtime.transport_reason(peer));
  }
  if (arguments.contains("capture")) {
    look_for_message(world, arguments.at("capture"));
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
