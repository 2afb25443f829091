// Kills or stops one of four processes in the middle of their operations, in many trials. It fails
// on a hang, a wrong value, a write after completion or a leftover file. Its times are only
// reported.
//
//     antiphon-fault-injection [TRIALS [HEARTBEAT_TIMEOUT_MS]]

#include "tests/fault_injection/trial.hpp"
#include "tests/support/sockets.hpp"

#include <fmt/format.h>

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>
#include <random>
#include <set>
#include <thread>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// The processes of one trial.
class RankProcesses {
 public:
  explicit RankProcesses(Trial& trial) {
    for (int rank = 0; rank < trial_ranks; ++rank) {
      const pid_t process = fork();
      if (process == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(exit_status_of_rank(trial, rank));
      }
      if (process < 0) {
        throw std::runtime_error("could not fork");
      }
      running_[rank] = process;
    }
  }

  void signal(int rank, int number) const { kill(running_.at(rank), number); }
  void reap(int rank) { waitpid(running_.extract(rank).mapped(), nullptr, 0); }
  [[nodiscard]] bool is_running(int rank) const { return running_.contains(rank); }
  [[nodiscard]] bool all_ended() const { return running_.empty(); }

  /// Waits until `is_complete()`. Throws if a process fails first, or after two minutes.
  template <class Condition>
  void await(const char* event, Condition is_complete) {
    for (const TimePoint limit = TimePoint::clock::now() + 2min; !is_complete();
         std::this_thread::sleep_for(1ms)) {
      if (TimePoint::clock::now() > limit) {
        throw std::runtime_error(fmt::format("a hang before {}", event));
      }
      std::erase_if(running_, [](const auto& entry) {
        int status = 0;
        const bool ended = waitpid(entry.second, &status, WNOHANG) > 0;
        return status == 0 ? ended
                           : throw std::runtime_error(fmt::format("rank {} ended with status {:#x}",
                                                                  entry.first, status));
      });
    }
  }

 private:
  static int exit_status_of_rank(Trial& trial, int rank) noexcept {
    try {
      run_rank(trial, rank);
      return 0;
    } catch (const std::exception& error) {
      fmt::print(stderr, "rank {}: {}\n", rank, error.what());
      return 1;
    }
  }

  std::map<int, pid_t> running_;
};

/// Returns how long the slowest survivor's operations took to fail.
Milliseconds run(Trial& trial) {
  std::mt19937_64 random(trial.seed);
  const auto listener = LoopbackSocket::reserve();
  trial.port = listener.port();
  trial.victim = static_cast<int>(random() % trial_ranks);
  RankProcesses processes(trial);
  processes.await("all were at work", [&] { return trial.started_ranks == trial_ranks; });
  std::this_thread::sleep_for(1us * (random() % 50'000));

  const TimePoint signal_time = TimePoint::clock::now();
  processes.signal(trial.victim, trial.signal);
  if (trial.signal == SIGKILL) {
    processes.reap(trial.victim);
  }
  processes.await("the survivors had recovered",
                  [&] { return trial.recovered == trial_ranks - 1; });
  const Milliseconds delay = std::ranges::max(trial.failed_at) - signal_time;
  if (trial.signal == SIGSTOP) {
    processes.signal(trial.victim, SIGCONT);
  }
  processes.await("the victim had been told", [&] { return !processes.is_running(trial.victim); });
  trial.victim_has_ended = true;
  processes.await("all had shut down", [&] { return processes.all_ended(); });
  return delay;
}

/// Lists only Antiphon's files, since other programs, such as MPI, also use /dev/shm.
std::set<std::filesystem::path> own_names_in_dev_shm() {
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/shm")) {
    if (entry.path().filename().string().find("antiphon") != std::string::npos) {
      paths.insert(entry.path());
    }
  }
  return paths;
}

void run_trials(std::uint64_t trials, std::chrono::milliseconds heartbeat_timeout) {
  const auto directory =
      std::filesystem::temp_directory_path() / fmt::format("fault-injection-{}", getpid());
  std::filesystem::create_directory(directory);
  std::filesystem::current_path(directory);
  setenv("TMPDIR", directory.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  void* const memory =
      mmap(nullptr, sizeof(Trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

  const auto names_before = own_names_in_dev_shm();
  std::map<std::string, std::vector<Milliseconds>> delays;
  for (std::uint64_t seed = 0; seed < trials; ++seed) {
    const bool kills = seed % 2 == 0;
    const auto links = seed / 2 % 3;
    const std::string kind = fmt::format("{} {}", kills ? "SIGKILL" : "SIGSTOP",
                                         std::array{"shm", "tcp", "tls"}.at(links));
    Trial& trial =
        *new (memory) Trial{.seed = seed,
                            .transport = links == 0 ? TransportKind::shm : TransportKind::tcp,
                            .tls = links == 2,
                            .signal = kills ? SIGKILL : SIGSTOP,
                            .heartbeat_timeout = kills ? 1min : heartbeat_timeout};
    try {
      delays[kind].push_back(run(trial));
    } catch (const std::exception& error) {
      throw std::runtime_error(
          fmt::format("trial {} ({}, rank {}): {}", seed, kind, trial.victim, error.what()));
    }
  }
  std::filesystem::remove(directory);  // Throws unless it is empty.
  if (own_names_in_dev_shm() != names_before) {
    throw std::runtime_error("a file was left in /dev/shm");
  }
  for (auto& [kind, times] : delays) {
    std::ranges::sort(times);
    fmt::print("{}: {} trials; failed on all survivors in {:.1f} ms (median), {:.1f} ms (worst)\n",
               kind, times.size(), times[times.size() / 2].count(), times.back().count());
  }
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) try {
  test::run_trials(argc > 1 ? std::stoull(argv[1]) : 12,
                   std::chrono::milliseconds(argc > 2 ? std::stoi(argv[2]) : 1000));
} catch (const std::exception& error) {
  fmt::print(stderr, "antiphon-fault-injection: {}\n", error.what());
  return 1;
}
