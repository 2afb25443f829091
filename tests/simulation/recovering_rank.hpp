#pragma once

#include "tests/simulation/property.hpp"

#include <deque>
#include <map>
#include <optional>
#include <vector>

namespace test {

/// What all ranks of one run have observed. Only the test can see it.
struct History {
  struct Generation {
    std::vector<int> members;  ///< Ranks of the world.
    std::deque<RandomCollective> collectives;
  };

  std::deque<Generation> generations;
  /// Every error and the world's ranks that it names, keyed by the rank that got the error.
  std::multimap<int, std::pair<antiphon::Error, std::vector<int>>> errors;
  std::multimap<int, antiphon::LostRank> losses;
};

/// One rank of a fault-tolerant program. The rank runs operations on its group, aborts the group if
/// any fails, shrinks it, and begins again. It checks each result as it completes and then
/// overwrites the buffers, which the library must not touch again.
class RecoveringRank {
 public:
  RecoveringRank(Simulation& simulation, History& history, int rank);

  /// Takes the program's next step, unless the work of generation `last` is over. Returns whether
  /// there was a step to take.
  bool advance(std::size_t last);

  [[nodiscard]] bool is_waiting() const noexcept { return !tasks_.empty() || shrunk_.valid(); }
  [[nodiscard]] bool has_given_up() const noexcept { return has_given_up_; }
  [[nodiscard]] bool last_work_succeeded() const noexcept { return !has_failed_; }
  [[nodiscard]] const std::vector<int>& members() const { return generation().members; }

  /// Checks that no result or buffer has changed since its operation completed.
  void check_completed_tasks() const;

 private:
  struct Task {
    std::shared_ptr<antiphon::detail::State> state;
    std::function<bool()> is_right;
    std::vector<std::span<std::byte>> memory;
    std::exception_ptr failure{};  // NOLINT(readability-redundant-member-init)
  };

  [[nodiscard]] History::Generation& generation() const {
    return history_.generations[generation_];
  }
  void begin_work();
  void exchange_messages();
  void finish(Task& task);
  void move_to(const antiphon::Group& group);
  void record_error(const antiphon::Error& error);

  Simulation& simulation_;
  History& history_;
  int rank_;
  antiphon::Group group_;
  std::size_t generation_ = 0;
  bool has_worked_ = false;
  bool has_failed_ = false;
  bool has_given_up_ = false;
  std::deque<Task> tasks_;
  std::vector<Task> completed_tasks_;
  antiphon::Future<antiphon::Group> shrunk_;
  antiphon::Future<antiphon::LostRank> loss_;
};

}  // namespace test
