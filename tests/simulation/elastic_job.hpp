#pragma once

#include <antiphon/sync_state.hpp>

#include "tests/simulation/property.hpp"

#include <array>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace test {

/// A simulated job whose processes run the elastic training loop of the manual. It checks that they
/// never disagree: on a group, on a decision, or on the state after a step.
///
/// It stands in for the TCP connections between newcomers and listeners.
class ElasticJob {
 public:
  enum class Phase : std::uint8_t { joining, syncing, reducing, agreeing, regrouping, ended };

  /// The launched processes of `simulation` are the first members.
  ElasticJob(Simulation& simulation, const antiphon::RegroupOptions& limits);
  ElasticJob(const ElasticJob&) = delete;
  ElasticJob& operator=(const ElasticJob&) = delete;
  ~ElasticJob();

  /// Starts a process that waits at the listener of `member`. Returns its number.
  int add_newcomer(int member);
  void kill(int process);

  /// Lets the running processes and the connections take their next steps. Returns whether any has.
  bool advance();

  [[nodiscard]] Phase phase_of(int process) const { return at(process).phase; }
  /// The processes that have been admitted, and have not ended.
  [[nodiscard]] std::vector<int> members() const;
  /// The processes that have reached `last_step`.
  [[nodiscard]] std::vector<int> finishers() const;
  /// Why processes have given up.
  [[nodiscard]] const std::vector<antiphon::Error>& errors() const noexcept { return errors_; }
  [[nodiscard]] std::uint64_t newest_step() const noexcept { return states_.size(); }

  std::uint64_t last_step = UINT64_MAX;

 private:
  /// One buffer is large enough to be sampled, and one never changes.
  struct State {
    std::array<std::uint32_t, 3> counters{};
    std::vector<std::uint32_t> weights;
    std::array<std::uint32_t, 2> constants{};

    friend bool operator==(const State&, const State&) = default;
  };

  struct Process {
    int number = 0;
    Phase phase = Phase::joining;
    std::optional<antiphon::Group> group;
    std::size_t generation = 0;  ///< How many regroups lie before its group.
    std::size_t agreements = 0;  ///< In its group.
    std::uint64_t step = 0;
    State state;
    std::vector<std::uint32_t> gradient;
    bool vote = false;

    antiphon::Future<antiphon::Group> joined;
    antiphon::Future<std::uint64_t> synced;
    antiphon::Future<void> reduced;
    antiphon::Future<antiphon::Decision> agreed;
    antiphon::Future<antiphon::RegroupResult> regrouped;
  };

  struct Generation {
    std::vector<int> processes;  ///< By rank; -1 until that rank has got the group.
    std::optional<std::pair<std::uint64_t, State>> synced;
    std::vector<antiphon::Decision> decisions;
  };

  struct Connection;
  class SimulatedNewcomer;

  [[nodiscard]] const Process& at(int process) const {
    return processes_.at(static_cast<std::size_t>(process));
  }
  [[nodiscard]] Process& at(int process) {
    return processes_.at(static_cast<std::size_t>(process));
  }
  Process& add_process(int number);

  bool advance(Process& process);
  /// Returns whether the connection has ended.
  bool advance(Connection& connection);
  void enter(Process& process, const antiphon::Group& group, std::size_t generation);
  void check_regroup(const Process& process, const antiphon::RegroupResult& result) const;
  void on_synced(Process& process, std::uint64_t step);
  void begin_step(Process& process) const;
  void on_reduced(Process& process, bool has_succeeded);
  void on_agreed(Process& process, antiphon::Decision decision);

  Simulation& simulation_;
  antiphon::RegroupOptions limits_;
  std::size_t weight_count_;
  std::deque<Process> processes_;
  std::list<std::shared_ptr<Connection>> connections_;
  std::deque<Generation> generations_;
  std::vector<State> states_;  ///< After each step.
  std::vector<antiphon::Error> errors_;
};

}  // namespace test
