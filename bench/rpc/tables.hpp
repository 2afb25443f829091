// The tables of antiphon-bench-rpc. Each function starts its processes, measures, and prints.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bench::rpc {

struct Options {
  std::vector<std::string> transports{"shm", "tcp"};
  std::vector<std::uint32_t> sizes{128, 128U << 10U};
  int rounds = 7;
  double seconds = 0.5;
  int idle_clients = 1000;
  int rows = 10'000'000;
  int width = 32;
  std::string optimizer = "adagrad";
  std::string grpc;  ///< The path of antiphon-bench-grpc. If empty, gRPC is left out.
};

void print_round_trips(const Options& options);
void print_frozen_client(const Options& options);
void print_idle_clients(const Options& options);
void print_parameter_server(const Options& options);

}  // namespace bench::rpc
