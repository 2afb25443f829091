// Scenarios in which a large all-reduce runs while the program is doing something else.

#include <antiphon/mpi.hpp>

#include "scenarios.hpp"

#include <fmt/format.h>

#include <sched.h>

#include <algorithm>
#include <optional>
#include <system_error>
#include <thread>

namespace bench {
namespace {

using antiphon::Group;
using Clock = std::chrono::steady_clock;

/// A non-blocking all-reduce of ones, by Antiphon or by MPI.
class BackgroundAllReduce {
 public:
  BackgroundAllReduce(const Group& world, bool is_mpi, std::size_t bytes)
      : world_(world), is_mpi_(is_mpi), data_(bytes / sizeof(float)) {}

  [[nodiscard]] const char* name() const noexcept { return is_mpi_ ? "MPI" : "Antiphon"; }
  void prepare() { std::ranges::fill(data_, 1.0F); }

  void start() {
    if (is_mpi_) {
      MPI_Iallreduce(MPI_IN_PLACE, data_.data(), static_cast<int>(data_.size()), MPI_FLOAT, MPI_SUM,
                     MPI_COMM_WORLD, &request_);
    } else {
      future_ = world_.all_reduce(data_);
    }
  }

  /// Either library may do a little work in this call.
  bool is_done() {
    int done = 0;
    if (is_mpi_) {
      MPI_Test(&request_, &done, MPI_STATUS_IGNORE);
    }
    return is_mpi_ ? done != 0 : future_.ready();
  }

  void wait() {
    is_mpi_ ? static_cast<void>(MPI_Wait(&request_, MPI_STATUS_IGNORE)) : future_.get();
  }

  void check(const char* scenario) const {
    require(std::ranges::count(data_, static_cast<float>(world_.size())) == std::ssize(data_),
            scenario);
  }

  /// Rank 0 sends `word` to rank 1, which sends it back.
  void echo(int& word) const {
    const int peer = 1 - world_.rank();
    for (const bool sends : {peer == 1, peer == 0}) {
      if (!is_mpi_) {
        sends ? world_.send(word, peer).get() : static_cast<void>(world_.recv(word, peer).get());
      } else if (sends) {
        MPI_Send(&word, 1, MPI_INT, peer, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(&word, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
    }
  }

 private:
  Group world_;
  bool is_mpi_;
  std::vector<float> data_;
  antiphon::Future<void> future_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

double slowest(double own) {
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return own;
}

/// The median seconds that `load` takes when the program waits for it at once.
double median_seconds(BackgroundAllReduce& load, int rounds) {
  std::vector<double> lengths(static_cast<std::size_t>(rounds) + 2);
  for (double& length : lengths) {
    load.prepare();
    length = slowest(seconds_of([&] {
      load.start();
      load.wait();
    }));
  }
  return quantile(lengths, 0.5);
}

/// Pins the calling thread, and the threads that it starts, to one of its CPUs, until destroyed.
class CpuPin {
 public:
  explicit CpuPin(int rank) {
    throw_if_failed(sched_getaffinity(0, sizeof(allowed_), &allowed_));
    std::vector<std::size_t> cpus;
    for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed_)) {
        cpus.push_back(cpu);
      }
    }
    cpu_set_t chosen{};
    CPU_SET(cpus[static_cast<std::size_t>(rank) % cpus.size()], &chosen);
    throw_if_failed(sched_setaffinity(0, sizeof(chosen), &chosen));
  }
  CpuPin(const CpuPin&) = delete;
  CpuPin& operator=(const CpuPin&) = delete;
  ~CpuPin() { sched_setaffinity(0, sizeof(allowed_), &allowed_); }

 private:
  static void throw_if_failed(int status) {
    if (status != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot pin this rank to a CPU");
    }
  }

  cpu_set_t allowed_{};
};

/// The milliseconds that each of `count` calls of `wait_for(1ms)` takes, on a pending receive.
std::vector<double> time_short_waits(const Group& world, int count) {
  auto pending = world.recv_message(antiphon::any_source);
  std::vector<double> times(static_cast<std::size_t>(count));
  for (double& time : times) {
    const auto start = Clock::now();
    require(!pending.wait_for(std::chrono::milliseconds(1)), "busy_core");
    time = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  pending.cancel();
  world.barrier().get();
  return times;
}

}  // namespace

std::vector<Metric> overlap(const Group& world, const MeasureOptions& measure_options) {
  std::vector<Metric> metrics;
  for (const bool is_mpi : {false, true}) {
    BackgroundAllReduce load(world, is_mpi, std::size_t{16} << 20U);
    const double length = median_seconds(load, rounds_for(measure_options));
    std::vector<double> remaining_times(static_cast<std::size_t>(11 * rounds_for(measure_options)));
    double complete = 0;
    for (double& rest : remaining_times) {
      load.prepare();
      bool was_done = false;
      seconds_of([&] {
        load.start();
        std::this_thread::sleep_for(std::chrono::duration<double>(2 * length));
        const auto woken = Clock::now();
        was_done = load.is_done();
        load.wait();
        rest = std::chrono::duration<double>(Clock::now() - woken).count();
      });
      rest = slowest(rest);
      complete += 1 - slowest(was_done ? 0 : 1);
      load.check("overlap");
    }
    metrics.push_back({fmt::format("{}, waited for", load.name()), 1e6 * length, "us"});
    metrics.push_back({fmt::format("{}, complete on waking", load.name()),
                       100 * complete / static_cast<double>(remaining_times.size()), "% of calls"});
    metrics.push_back({fmt::format("{}, left on waking", load.name()),
                       1e6 * quantile(remaining_times, 0.5), "us"});
  }
  return metrics;
}

std::vector<Metric> latency_under_load(const Group& world, const MeasureOptions& measure_options) {
  std::vector<Metric> metrics;
  for (const bool is_mpi : {false, true}) {
    BackgroundAllReduce load(world, is_mpi, std::size_t{128} << 20U);
    std::vector<double> times;
    for (int round = 0; round < rounds_for(measure_options); ++round) {
      load.prepare();
      seconds_of([&] {
        load.start();
        for (int keep_going = world.rank() < 2 ? 1 : 0; keep_going != 0;) {
          const auto start = Clock::now();
          load.echo(keep_going = world.rank() == 0 && load.is_done() ? 0 : 1);
          times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
        }
        load.wait();
      });
      load.check("latency_under_load");
    }
    if (world.rank() == 0) {
      metrics.push_back(
          {fmt::format("{}, round trips", load.name()), static_cast<double>(times.size()), ""});
      metrics.push_back({fmt::format("{}, median", load.name()), quantile(times, 0.5), "us"});
      metrics.push_back(
          {fmt::format("{}, 99th percentile", load.name()), quantile(times, 0.99), "us"});
      metrics.push_back({fmt::format("{}, worst", load.name()), std::ranges::max(times), "us"});
    }
  }
  return metrics;
}

std::vector<Metric> busy_core(const Group& world, const MeasureOptions& measure_options) {
  const CpuPin pin(world.rank());
  // A new runtime, so that the library's threads are pinned too.
  const auto runtime = antiphon::launch(MPI_COMM_WORLD);
  BackgroundAllReduce load(runtime.world(), /*is_mpi=*/false, std::size_t{16} << 20U);
  const double alone = median_seconds(load, rounds_for(measure_options));

  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
    }
  });
  const double contended = median_seconds(load, rounds_for(measure_options));
  load.check("busy_core");
  const std::vector<double> waits =
      time_short_waits(runtime.world(), 11 * rounds_for(measure_options));
  return {{"all-reduce, core to itself", 1e6 * alone, "us"},
          {"all-reduce, with a busy thread", 1e6 * contended, "us"},
          {"slowdown", contended / alone, "x"},
          {"wait_for(1ms), median", quantile(waits, 0.5), "ms"},
          {"wait_for(1ms), worst", std::ranges::max(waits), "ms"}};
}

}  // namespace bench
