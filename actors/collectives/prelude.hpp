#pragma once

#include "actors/collectives/execution.hpp"
#include "actors/nccl/launches.hpp"

namespace antiphon {

/// The turns in which the ranks of a collective on GPUs find out how it will travel. In the first
/// they show their cards. If NCCL can carry it, they agree on its stamp in a second.
class Prelude {
 public:
  enum class Outcome : std::uint8_t { another_turn, staged, launched };

  Prelude(Launches& launches, std::shared_ptr<CollectiveOperation> collective,
          Job::OnFinished on_landed)
      : launches_(launches), collective_(std::move(collective)), on_landed_(std::move(on_landed)) {}
  Prelude(const Prelude&) = delete;
  Prelude& operator=(const Prelude&) = delete;
  ~Prelude() { withdraw(); }

  /// Sets up what rides on the next turn. Throws `Error` to refuse it.
  void begin_turn(std::optional<Execution>& rider);
  /// After that turn has gone well.
  [[nodiscard]] Outcome end_turn();

  /// Null unless this rank has proposed a stamp. From then on, others may have launched.
  [[nodiscard]] Launch* launch() const noexcept { return launch_.get(); }
  /// After `Outcome::launched`.
  [[nodiscard]] std::shared_ptr<Launch> take_launch() noexcept { return std::move(launch_); }

 private:
  /// For when no rank can have launched.
  void withdraw() noexcept;
  template <class T>
  void gather(std::vector<T>& all, const T& own, std::optional<Execution>& rider);
  [[nodiscard]] Clique clique() const { return {collective_->base_context, collective_->team}; }

  Launches& launches_;
  std::shared_ptr<CollectiveOperation> collective_;
  Job::OnFinished on_landed_;
  std::vector<Card> cards_;
  std::vector<std::uint64_t> stamps_;
  Operands operands_;
  std::optional<Terms> terms_;
  std::shared_ptr<Launch> launch_;
};

}  // namespace antiphon
