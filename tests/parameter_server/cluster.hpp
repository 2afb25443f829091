#pragma once

#include <antiphon/parameter_server.hpp>

#include "tests/support/check.hpp"

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace test {

namespace ps = antiphon::ps;
using Keys = std::vector<ps::Key>;
using Floats = std::vector<float>;

antiphon::Runtime start_runtime();
/// Waits until `condition` holds, and ends the test if it never does.
void wait_until(const std::function<bool()>& condition);

/// The keys from 0 to `count - 1`.
Keys first_keys(std::size_t count);
Floats pulled(const ps::SparseTable& table, const Keys& keys);
Floats pulled(const ps::DenseTable& table);
/// A sparse table "counters" and a dense table "totals". A gradient of -1 adds 1 to a value.
ps::ServerOptions counter_options(std::size_t width = 1);
/// Adds 1 to every value of `keys`, which must outlive the future.
antiphon::Future<void> count_up(const ps::SparseTable& table, const Keys& keys);

/// A new directory, which is removed afterwards.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  std::filesystem::path path;
};

/// One server for each shard, in this process.
class LocalServers {
 public:
  explicit LocalServers(ps::ServerOptions options, int shards = 1);

  /// Replaces the server of `shard`, at the same address.
  void start(std::size_t shard);
  [[nodiscard]] ps::Worker connect(const ps::WorkerOptions& options = {}) const;

  antiphon::Runtime runtime = start_runtime();
  antiphon::Runtime worker_runtime = start_runtime();
  std::vector<antiphon::Listener> listeners;
  std::vector<std::string> addresses;
  std::vector<std::optional<ps::Server>> servers;

 private:
  ps::ServerOptions options_;
};

/// A loopback address that is kept free for a server, also while that server is dead.
class ReservedAddress {
 public:
  ReservedAddress();
  ReservedAddress(const ReservedAddress&) = delete;
  ReservedAddress& operator=(const ReservedAddress&) = delete;
  ~ReservedAddress();

  std::string text;

 private:
  int socket_;
};

/// This program as another process, which runs one case of the suite `children` until it is killed.
class Child {
 public:
  Child(const std::string& role, std::vector<std::string> arguments);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  /// Sends SIGKILL, and waits until the process has ended.
  ~Child();

  /// Sends SIGSTOP, and waits until the process has stopped.
  void freeze() const;
  void thaw() const;

 private:
  pid_t id_ = 0;
};

}  // namespace test
