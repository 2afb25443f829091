#include "actors/schedules/all_reduce.hpp"

#include "actors/schedules/tree.hpp"

#include <ranges>
#include <utility>

namespace antiphon {
namespace {

class Builder {
 public:
  Builder(int rank, int size, bool premultiply)
      : rank_(rank), size_(size), start_(premultiply ? Space::partial : Space::input) {
    if (premultiply) {
      steps_.push_back({.action = Action::prepare, .from = Space::input, .to = Space::partial});
    }
    if (size == 1) {
      steps_.push_back({.action = Action::finish, .from = start_});
    }
  }

  /// Joins the two blocks of `level`, each keeping one half of every piece.
  void halve(unsigned level) {
    const Block sibling = sibling_of(rank_, level, size_);
    const bool upper = (rank_ & (1 << level)) != 0;
    std::vector<Piece> kept;
    if (sibling.size() == 0) {
      for (const Piece piece : held_) {
        kept.insert(kept.end(), {piece.half(false), piece.half(true)});
      }
    } else {
      std::vector<Trade>& trades = trades_.emplace_back();
      for (const Piece piece : held_) {
        trades.push_back({holder(sibling.first, piece), piece.half(upper), piece.half(!upper)});
        kept.push_back(piece.half(upper));
        send(level, trades.back().peer, trades.back().given);
      }
      for (const Trade& trade : trades) {
        reduce(level, trade.peer, trade.kept);
      }
    }
    held_ = std::move(kept);
  }

  /// Joins the blocks of `level` and above, all keeping what they hold.
  void double_from(unsigned level) {
    // The blocks of `level` play the part of ranks.
    for (const Round& round : doubling_rounds(rank_ >> level, ((size_ - 1) >> level) + 1)) {
      for (const int block : round.to) {
        for (const Piece piece : held_) {
          send(level + round.level, holder(block << level, piece), piece);
        }
      }
      for (const Piece piece : held_) {
        reduce(level + round.level, holder(round.from << level, piece), piece);
      }
    }
  }

  /// Undoes the halvings, with results in the place of partials.
  void gather() {
    for (const auto& trades : std::views::reverse(trades_)) {
      for (const Trade& trade : trades) {
        steps_.push_back({Action::send, trade.peer, trade.kept});
      }
      for (const Trade& trade : trades) {
        steps_.push_back({Action::receive, trade.peer, trade.given});
      }
    }
  }

  void confirm_reads() {
    for (const Action action : {Action::signal, Action::await}) {
      for (const Trade& trade : std::views::join(trades_)) {
        steps_.push_back({action, trade.peer});
      }
    }
  }

  Schedule take() { return std::move(steps_); }

 private:
  struct Trade {
    int peer;
    Piece kept;
    Piece given;
  };

  /// Who holds `piece` in the block at `first`, after as many halvings as the piece is deep.
  [[nodiscard]] int holder(int first, Piece piece) const noexcept {
    for (unsigned level = piece.depth; level-- > 0;) {
      const bool upper = ((piece.index >> (piece.depth - 1 - level)) & 1U) != 0;
      if (upper && first + (1 << level) < size_) {
        first += 1 << level;
      }
    }
    return first;
  }

  /// Where `rank` has its data on reaching `level`. One that has met nobody has yet to move it.
  [[nodiscard]] Space space_of(int rank, unsigned level) const noexcept {
    return block_of(rank, level, size_).size() == 1 ? start_ : Space::partial;
  }

  void send(unsigned level, int peer, Piece piece) {
    steps_.push_back({Action::send, peer, piece, space_of(rank_, level)});
  }

  void reduce(unsigned level, int peer, Piece piece) {
    const Space to = level + 1 == tree_levels(size_) ? Space::output : Space::partial;
    steps_.push_back(
        {Action::reduce, peer, piece, space_of(rank_, level), space_of(peer, level), to});
  }

  int rank_;
  int size_;
  Space start_;
  Schedule steps_;
  std::vector<Piece> held_{Piece{}};
  std::vector<std::vector<Trade>> trades_;  ///< For each level that was halved.
};

unsigned halved_levels(int size, AllReduceAlgorithm algorithm) noexcept {
  if (algorithm == AllReduceAlgorithm::doubling || size == 1) {
    return 0;
  }
  return tree_levels(size) - (algorithm == AllReduceAlgorithm::halving ? 1 : 0);
}

}  // namespace

Schedule all_reduce_schedule(int rank, int size, AllReduceAlgorithm algorithm, bool premultiply) {
  Builder builder(rank, size, premultiply);
  const unsigned halved = halved_levels(size, algorithm);
  for (unsigned level = 0; level < halved; ++level) {
    builder.halve(level);
  }
  builder.double_from(halved);
  builder.gather();
  if (algorithm == AllReduceAlgorithm::lending) {
    builder.confirm_reads();
  }
  return builder.take();
}

}  // namespace antiphon
