// Times requests and replies beside gRPC, and the parameter server. It starts each server and each
// client as a process of its own. docs/performance.md has the method.

#include "roles.hpp"
#include "tables.hpp"

#include <CLI/CLI.hpp>

#include <sys/resource.h>

#include <cstdio>
#include <map>

namespace bench::rpc {
namespace {

/// Runs a child process's role, such as {"server", "shm"}. Returns false if `words` name no role.
bool run_role(const std::vector<std::string>& words) {
  const std::string role = words.empty() ? "" : words[0];
  if (role == "server" && words.size() == 2) {
    run_server(words[1]);
  } else if (role == "client" && words.size() == 5) {
    run_client(words[1], words[2], static_cast<std::uint32_t>(std::stoul(words[3])),
               Seconds(std::stod(words[4])));
  } else if (role == "frozen" && words.size() == 3) {
    run_frozen_client(words[1], words[2]);
  } else if (role == "idle" && words.size() == 4) {
    run_idle_clients(words[1], words[2], std::stoi(words[3]));
  } else if (role == "shard" && words.size() == 4) {
    run_shard_server(std::stoul(words[1]), words[2], words[3]);
  } else if (role == "fill" && words.size() == 3) {
    run_filling_worker(words[1], std::stoul(words[2]));
  } else if (role == "checkpoint" && words.size() == 3) {
    run_checkpointing_worker(words[1], std::stoul(words[2]));
  } else {
    return false;
  }
  return true;
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
void raise_descriptor_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

int run_tables(int argc, char** argv) {
  const std::map<std::string, void (*)(const Options&)> printers{
      {"round_trip", print_round_trips},
      {"frozen", print_frozen_client},
      {"idle", print_idle_clients},
      {"parameter_server", print_parameter_server}};
  std::vector<std::string> tables{"round_trip", "frozen", "idle", "parameter_server"};
  Options options;
  const auto positive = CLI::Range(1, 1'000'000'000).description("");

  CLI::App app("Times requests and replies, and the parameter server.", "antiphon-bench-rpc");
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("--tables", tables)->check(CLI::IsMember(printers));
  app.add_option("--transports", options.transports)->check(CLI::IsMember({"shm", "tcp"}));
  app.add_option("--sizes", options.sizes, "Bytes in the reply of a round trip, such as 128,128K")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::uint32_t{1}, max_reply_bytes).description(""));
  app.add_option("--rounds", options.rounds, "How many turns each contender takes")
      ->check(positive);
  app.add_option("--seconds", options.seconds, "How long a turn is timed")
      ->check(CLI::Range(0.0, 60.0));
  app.add_option("--idle-clients", options.idle_clients)->check(positive);
  app.add_option("--rows", options.rows, "Of the parameter server, whose checkpoints go to TMPDIR")
      ->check(positive);
  app.add_option("--width", options.width, "The floats in a row")->check(positive);
  app.add_option("--optimizer", options.optimizer)
      ->check(CLI::IsMember({"sgd", "adagrad", "adam"}));
  app.add_option("--grpc", options.grpc, "The path of antiphon-bench-grpc, to compare with gRPC")
      ->delimiter('\0')
      ->check(CLI::ExistingFile);
  CLI11_PARSE(app, argc, argv);

  raise_descriptor_limit();
  for (const std::string& table : tables) {
    printers.at(table)(options);
    report("");
  }
  return 0;
}

}  // namespace
}  // namespace bench::rpc

int main(int argc, char** argv) try {
  return bench::rpc::run_role({argv + 1, argv + argc}) ? 0 : bench::rpc::run_tables(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "antiphon-bench-rpc: %s\n", error.what());
  return 1;
}
