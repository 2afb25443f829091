// The child processes of antiphon-bench-rpc. Each reports to the parent on its standard output.
// A `transport` is "shm" or "tcp".
#pragma once

#include "workload.hpp"

#include <string>

namespace bench::rpc {

/// Reports its address, and serves until it is killed.
void run_server(const std::string& transport);

/// Reports the times of its calls, and then how many other clients the server has, and how many of
/// their calls it holds.
void run_client(const std::string& transport, const std::string& address, std::uint32_t bytes,
                Seconds duration);

/// Asks for many large replies, and stops itself by SIGSTOP when the first has come.
void run_frozen_client(const std::string& transport, const std::string& address);

/// Makes one call on each of `count` channels, reports, and waits until it is killed.
void run_idle_clients(const std::string& transport, const std::string& address, int count);

/// A parameter server with one sparse table. Reports its address, and then the bytes of one row's
/// key, values and optimiser state. Serves until it is killed.
void run_shard_server(std::size_t width, const std::string& optimizer_name,
                      const std::string& directory);

/// Creates `rows` rows, and reports.
void run_filling_worker(const std::string& address, std::uint64_t rows);

/// Reports, in seconds, how long a checkpoint takes, the longest call meanwhile, and the longest
/// call in an equal time afterwards.
void run_checkpointing_worker(const std::string& address, std::uint64_t rows);

}  // namespace bench::rpc
