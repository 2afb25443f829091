// Kills, stops and restarts the real processes of an elastic job, at random moments.
//
//   antiphon-restarts [ROUNDS [SEED]]
//
// Each process writes the checksum of its state after each step into shared memory, and checks that
// no other process has written a different one.

#include <antiphon/antiphon.hpp>

#include <fmt/format.h>

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;

constexpr int job_size = 4;

/// The memory that all processes share.
struct Board {
  struct Slot {
    std::atomic<int> port;
    std::atomic<int> group_size;
    std::atomic<std::uint64_t> step;
    std::atomic<int> evictions;
  };
  std::array<Slot, job_size> slots;
  /// By step, modulo the size: the step in the upper half, and the checksum in the lower.
  std::array<std::atomic<std::uint64_t>, 1U << 16U> checksums;
};

void check_state(Board& board, std::uint64_t step, const std::vector<std::uint32_t>& state) {
  const std::uint64_t own =
      (step << 32U) | (state.front() ^ state.back() ^ state[state.size() / 2]);
  const std::uint64_t other = board.checksums[step % board.checksums.size()].exchange(own);
  if (other >> 32U == step && other != own && step > 0) {
    throw std::runtime_error(
        fmt::format("two processes have different states after step {}", step));
  }
}

void train(Board& board, Board::Slot& slot, bool is_founder) {
  const Runtime runtime = Runtime::standalone({.timeout = 2min,
                                               .heartbeat_timeout = 3s,
                                               .network_interface = "lo",
                                               .secret = fmt::format("of {}", getppid()),
                                               .log_level = LogLevel::off});
  const Listener listener = runtime.listen("127.0.0.1:0");
  slot.port = std::stoi(listener.address().substr(listener.address().find(':') + 1));
  std::vector<std::string> addresses;
  for (const Board::Slot& each : board.slots) {
    if (const int port = each.port; port != 0) {
      addresses.push_back(fmt::format("127.0.0.1:{}", port));
    }
  }
  Group group = is_founder ? runtime.world() : runtime.join_job(addresses).get();

  std::vector<std::uint32_t> state(300'000, static_cast<std::uint32_t>(getpid()));
  std::uint64_t step = sync_state(group, {state}, 0).get();
  while (true) {
    check_state(board, step, state);
    slot.step = step;
    slot.group_size = group.size();
    std::vector<std::uint32_t> gradient(step % 8 == 0 ? state.size() : 1,
                                        static_cast<std::uint32_t>(getpid()));
    const bool ok = static_cast<bool>(group.all_reduce(gradient).result());
    const Decision decision = group.agree(ok).get();
    if (decision.ok) {
      for (std::size_t index = 0; index < gradient.size(); ++index) {
        state[index] = (state[index] * 31) + gradient[index];
      }
      ++step;
    }
    if (decision.should_regroup) {
      group = group.regroup().get().group;
      step = sync_state(group, {state}, step).get();
    }
  }
}

class Supervisor {
 public:
  Supervisor()
      : board_(*static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                                         MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() {
    for (std::size_t index = 0; index < job_size; ++index) {
      end(index);
    }
  }

  void start(std::size_t index, bool is_founder = false) {
    Board::Slot& slot = board_.slots.at(index);
    slot.group_size = slot.port = 0;
    children_.at(index) = fork();
    if (children_.at(index) != 0) {
      return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;; is_founder = false) {
      try {
        train(board_, slot, is_founder);
      } catch (const std::exception&) {
        const Error error = Error::from(std::current_exception());
        if (error.code() != ErrorCode::excluded && error.code() != ErrorCode::no_quorum) {
          fmt::print(stderr, "process {}: {}\n", getpid(), error.what());
          _exit(1);
        }
        slot.group_size = 0;
        ++slot.evictions;
      }
    }
  }

  void end(std::size_t index) {
    if (const pid_t child = std::exchange(children_.at(index), 0); child > 0) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
    }
  }

  /// Stops a process until the others have gone on without it. It must then join again.
  void pause(std::size_t index) {
    const Board::Slot& slot = board_.slots.at(index);
    const int evictions = slot.evictions;
    kill(children_.at(index), SIGSTOP);
    await([&] { return board_.slots.at((index + 1) % job_size).group_size == job_size - 1; });
    kill(children_.at(index), SIGCONT);
    await([&] { return slot.evictions > evictions; });
  }

  /// Waits until the first `size` processes are in one group, and have made further steps.
  void await_steps(int size = job_size) {
    const std::uint64_t before = newest_step();
    await([&] {
      return std::ranges::all_of(std::span(board_.slots).first(static_cast<std::size_t>(size)),
                                 [&](const Board::Slot& slot) {
                                   return slot.group_size == size && slot.step > before + 2;
                                 });
    });
  }

  [[nodiscard]] std::uint64_t newest_step() const {
    std::uint64_t newest = 0;
    for (const Board::Slot& slot : board_.slots) {
      newest = std::max(newest, slot.step.load());
    }
    return newest;
  }

 private:
  template <class Condition>
  static void await(Condition is_met) {
    for (const auto limit = std::chrono::steady_clock::now() + 2min; !is_met();) {
      if (waitpid(-1, nullptr, WNOHANG) > 0 || std::chrono::steady_clock::now() > limit) {
        throw std::runtime_error("a process has failed, or the job hangs");
      }
      std::this_thread::sleep_for(200us);
    }
  }

  Board& board_;
  std::array<pid_t, job_size> children_{};
};

}  // namespace

int main(int argc, char** argv) try {
  const int rounds = argc > 1 ? std::stoi(argv[1]) : 200;
  std::mt19937 random(argc > 2 ? static_cast<unsigned>(std::stoul(argv[2])) : 1U);
  const auto pause_at_random = [&] {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 10'000));
  };
  Supervisor supervisor;
  supervisor.start(0, /*is_founder=*/true);
  supervisor.await_steps(1);
  for (std::size_t index = 1; index < job_size; ++index) {
    supervisor.start(index);
  }
  supervisor.await_steps();
  supervisor.pause(0);

  // A second kill often falls into the regroup or the join that follows from the first.
  for (int round = 0; round < rounds; ++round) {
    supervisor.await_steps();
    for (auto kills = 1 + (random() % 3); kills > 0; --kills) {
      const std::size_t victim = random() % job_size;
      pause_at_random();
      supervisor.end(victim);
      supervisor.start(victim);
    }
  }
  supervisor.await_steps();
  fmt::print("{} rounds, {} steps\n", rounds, supervisor.newest_step());
} catch (const std::exception& error) {
  std::fprintf(stderr, "antiphon-restarts: %s\n", error.what());
  return 1;
}
