#pragma once

#include "actors/diagnosis/journal.hpp"
#include "actors/nccl/communicators.hpp"
#include "actors/nccl/launch.hpp"
#include "actors/nccl/launch_order.hpp"

#include <map>

namespace antiphon {

/// All that a rank has to do with NCCL: its launches, their order, and their communicators.
class Launches {
 public:
  Launches(Router& router, Loop& loop, Journal& journal, std::shared_ptr<const Members> world,
           std::shared_ptr<CompletionPool> pool);

  /// That of the messages from one peer to another, one of which is this rank.
  [[nodiscard]] const Clique& clique_from(int sender, int receiver);
  /// What goes on a card, or 0.
  [[nodiscard]] std::uint64_t identity_of(const Operation& operation) noexcept;
  [[nodiscard]] Card card_for(const Operation& operation, const Clique& clique) noexcept;
  /// Nothing unless NCCL can join the members, whose `cards` these are. The last names the launch.
  [[nodiscard]] static std::optional<Terms> terms_of(const Clique& clique,
                                                     std::span<const Card> cards);
  /// Whether their communicator has not been aborted meanwhile.
  [[nodiscard]] bool is_current(const Terms& terms) const noexcept {
    return terms.generation >= communicators_.generation_of(terms.clique.id);
  }

  [[nodiscard]] std::shared_ptr<Launch> begin(Terms terms, std::shared_ptr<Operation> operation,
                                              Launch::MakeCargo make_cargo,
                                              Job::OnFinished on_finished);

  void on_frame(int peer, const Frame& frame);
  /// `peer` will send nothing more.
  void on_silence(int peer);
  void on_alarm();

 private:
  friend Launch;

  void on_off(const Frame& frame);
  /// Aborts the communicators of `clique` up to `generation`, and fails what is still using them.
  void retire(std::uint64_t clique, std::uint32_t generation, const Error& cause);
  void wake_next() noexcept;

  Router& router_;
  Loop& loop_;
  Journal& journal_;
  std::shared_ptr<const Members> world_;
  std::map<std::pair<int, int>, Clique> pairs_;
  std::uint32_t cards_given_ = 0;
  LaunchOrder<Launch*> order_;
  std::map<std::uint64_t, Launch*> by_id_;  ///< Those that are open.
  Communicators communicators_;
};

}  // namespace antiphon
