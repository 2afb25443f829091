#include "tables.hpp"

#include "../text.hpp"
#include "process.hpp"
#include "workload.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>

namespace bench::rpc {
namespace {

constexpr std::uint32_t small_reply_bytes = 128;

/// One figure for each round.
using Series = std::vector<double>;

std::string this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

/// The median, and in brackets the lowest and the highest.
std::string summary(const Series& series) {
  const auto [low, high] = std::ranges::minmax(series);
  return fmt::format("{} ({}-{})", text_of(quantile(series, 0.5)), text_of(low), text_of(high));
}

Series ratios(Series numerators, const Series& denominators) {
  std::ranges::transform(numerators, denominators, numerators.begin(), std::divides());
  return numerators;
}

void print_row(const std::vector<std::string>& cells) {
  std::string line = fmt::format("{:<24}", cells.front());
  for (const std::string& cell : std::span(cells).subspan(1)) {
    line += fmt::format(" {:>24}", cell);
  }
  report(line);
}

/// A server's process. `variant` is Antiphon's transport, or the way in which gRPC is used.
struct ServerProcess {
  ServerProcess(const std::string& path, const std::string& name)
      : program(path),
        variant(name),
        process({path, "server", name}),
        address(process.read_line()) {}

  [[nodiscard]] Process start_client(std::uint32_t bytes, double seconds) const {
    return Process(
        {program, "client", variant, address, std::to_string(bytes), std::to_string(seconds)});
  }

  std::string program;
  std::string variant;
  Process process;
  std::string address;
};

/// A new folder, which the destructor removes.
struct TemporaryFolder {
  TemporaryFolder() {
    if (mkdtemp(path.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), path);
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "antiphon-bench-XXXXXX";
};

/// What a client of Antiphon reports.
struct ClientResult {
  double p99_us = 0;
  double mean_us = 0;
  double other_clients = 0;
  double other_calls = 0;
};

ClientResult time_small_calls(const ServerProcess& server, const Options& options) {
  Process client = server.start_client(small_reply_bytes, options.seconds);
  const std::vector<double> times = client.read_numbers();
  const std::vector<double> load = client.read_numbers();
  return {times.at(1), times.at(2), load.at(0), load.at(1)};
}

}  // namespace

void print_round_trips(const Options& options) {
  std::vector<std::pair<std::string, std::string>> contenders;
  std::vector<std::string> head{"round trip", "median, us"};
  contenders.reserve(options.transports.size() + 2);
  for (const std::string& transport : options.transports) {
    contenders.emplace_back(this_program(), transport);
  }
  const std::vector<std::string> grpc_variants =
      options.grpc.empty() ? std::vector<std::string>{} : std::vector<std::string>{"stub", "raw"};
  for (const std::string& variant : grpc_variants) {
    contenders.emplace_back(options.grpc, variant);
    head.push_back("times as fast as " + variant);
  }
  print_row(head);

  for (const std::uint32_t bytes : options.sizes) {
    std::map<std::string, Series> medians;
    for (int round = 0; round < options.rounds; ++round) {
      for (const auto& [program, variant] : contenders) {
        const ServerProcess server(program, variant);
        medians[variant].push_back(
            server.start_client(bytes, options.seconds).read_numbers().at(0));
      }
    }
    for (const std::string& transport : options.transports) {
      std::vector row{size_text(bytes) + ", " + transport, summary(medians[transport])};
      for (const std::string& variant : grpc_variants) {
        row.push_back(summary(ratios(medians[variant], medians[transport])));
      }
      print_row(row);
    }
    for (const std::string& variant : grpc_variants) {
      print_row({size_text(bytes) + ", gRPC " + variant, summary(medians[variant])});
    }
  }
}

void print_frozen_client(const Options& options) {
  print_row({"99th percentile", "alone, us", "beside a frozen one, us", "times as long"});
  for (const std::string& transport : options.transports) {
    Series alone;
    Series beside;
    for (int round = 0; round < options.rounds; ++round) {
      const ServerProcess server(this_program(), transport);
      alone.push_back(time_small_calls(server, options).p99_us);

      const Process frozen({this_program(), "frozen", transport, server.address});
      frozen.wait_until_stopped();
      const ClientResult result = time_small_calls(server, options);
      if (result.other_calls == 0) {
        throw std::runtime_error(
            "the server held no call of the frozen client at the end; is --seconds near the "
            "heartbeat timeout?");
      }
      beside.push_back(result.p99_us);
    }
    print_row({transport, summary(alone), summary(beside), summary(ratios(beside, alone))});
  }
}

void print_idle_clients(const Options& options) {
  print_row({fmt::format("{} idle clients", options.idle_clients), "mean alone, us",
             "beside them, us", "times as long", "server's KiB for each"});
  for (const std::string& transport : options.transports) {
    Series alone;
    Series beside;
    Series kibibytes;
    for (int round = 0; round < options.rounds; ++round) {
      const ServerProcess server(this_program(), transport);
      const double bytes_before = server.process.memory();
      alone.push_back(time_small_calls(server, options).mean_us);

      Process idle({this_program(), "idle", transport, server.address,
                    std::to_string(options.idle_clients)});
      idle.read_line();
      const ClientResult result = time_small_calls(server, options);
      if (result.other_clients < options.idle_clients) {
        throw std::runtime_error(
            fmt::format("only {} idle clients were connected at the end", result.other_clients));
      }
      beside.push_back(result.mean_us);
      kibibytes.push_back((server.process.memory() - bytes_before) / 1024 / options.idle_clients);
    }
    print_row({transport, summary(alone), summary(beside), summary(ratios(beside, alone)),
               summary(kibibytes)});
  }
}

void print_parameter_server(const Options& options) {
  const TemporaryFolder folder;
  Process server(
      {this_program(), "shard", std::to_string(options.width), options.optimizer, folder.path});
  const std::string address = server.read_line();
  const double data_bytes = server.read_numbers().at(0) * options.rows;
  const std::string rows = std::to_string(options.rows);
  Process({this_program(), "fill", address, rows}).read_line();
  const double filled_bytes = server.memory();

  Series checkpoint_s;
  Series during_ms;
  Series after_ms;
  for (int round = 0; round < options.rounds; ++round) {
    const auto seconds = Process({this_program(), "checkpoint", address, rows}).read_numbers();
    checkpoint_s.push_back(seconds.at(0));
    during_ms.push_back(seconds.at(1) * 1000);
    after_ms.push_back(seconds.at(2) * 1000);
  }
  report(fmt::format("{} rows of {} floats, with {}", rows, options.width, options.optimizer));
  print_row({"keys, values, state, MB", text_of(data_bytes / 1e6)});
  print_row({"resident, times that", text_of(filled_bytes / data_bytes)});
  print_row({"peak, times that", text_of(server.memory("VmHWM") / data_bytes)});
  print_row({"a checkpoint, s", summary(checkpoint_s)});
  print_row({"longest call during, ms", summary(during_ms)});
  print_row({"longest call after, ms", summary(after_ms)});
}

}  // namespace bench::rpc
