#include "actors/algorithms/schedules/all_reduce.hpp"

#include "actors/algorithms/schedules/broadcast.hpp"
#include "actors/algorithms/schedules/tree.hpp"

#include <optional>
#include <ranges>
#include <utility>

namespace antiphon {
namespace {

class ReductionBuilder {
 public:
  /// With a `root`, only what it needs is done.
  ReductionBuilder(int rank, int size, bool premultiply, Space result, std::optional<int> root = {})
      : rank_(rank),
        size_(size),
        root_(root),
        start_(premultiply ? Space::partial : Space::input),
        result_{result} {
    if (premultiply) {
      steps_.push_back(Step::local(Action::prepare, {Space::input}, {Space::partial}));
    }
    if (size == 1 && result != Space::partial) {
      steps_.push_back(Step::local(Action::finish, {start_}, result_));
    }
  }

  /// Joins the two blocks of each of the lowest `levels`, each keeping one half of every piece.
  void halve(unsigned levels) {
    for (unsigned level = 0; level < levels; ++level) {
      const Block sibling = sibling_of(rank_, level, size_);
      const bool upper = (rank_ & (1 << level)) != 0;
      const std::size_t first_trade = trades_.size();
      for (const Piece piece : std::exchange(held_, {})) {
        held_.push_back(piece.half(upper));
        if (sibling.size() == 0) {
          held_.push_back(piece.half(!upper));
        } else {
          trades_.push_back(
              {level, holder(sibling.first, piece), held_.back(), piece.half(!upper)});
          send(level, trades_.back().peer, trades_.back().given);
        }
      }
      for (const Trade& trade : std::span(trades_).subspan(first_trade)) {
        reduce(level, trade.peer, trade.kept);
      }
    }
  }

  /// Joins the blocks of `level` and above, all keeping what they hold.
  void double_from(unsigned level) {
    // The blocks of `level` play the part of ranks.
    for (const Round& round : doubling_rounds(rank_ >> level, ((size_ - 1) >> level) + 1)) {
      const unsigned height = level + round.level;
      for (const int block : round.to) {
        for (const Piece piece : held_) {
          if (leads_to_root(block << level, height)) {
            send(height, holder(block << level, piece), piece);
          }
        }
      }
      for (const Piece piece : held_) {
        if (leads_to_root(rank_, height)) {
          reduce(height, holder(round.from << level, piece), piece);
        }
      }
    }
  }

  /// Undoes the lowest `levels` halvings, with results in the place of partials.
  void gather(unsigned levels) {
    for (unsigned level = levels; level-- > 0;) {
      auto trades = std::views::filter(trades_, [=](auto& trade) { return trade.level == level; });
      for (const Trade& trade : trades) {
        if (leads_to_root(trade.peer, level)) {
          steps_.push_back(Step::send(trade.peer, result_).of(trade.kept));
        }
      }
      for (const Trade& trade : trades) {
        if (leads_to_root(rank_, level)) {
          steps_.push_back(Step::receive(trade.peer, result_).of(trade.given));
        }
      }
    }
  }

  void confirm_reads() {
    for (const Action action : {Action::signal, Action::await}) {
      for (const Trade& trade : trades_) {
        steps_.push_back({action, trade.peer});
      }
    }
  }

  /// Joins all blocks, each at its first rank.
  void fold() {
    for (const Round& round : doubling_rounds(rank_, size_)) {
      if (round.from < rank_) {
        send(round.level, round.from, {});
        return;
      }
      reduce(round.level, round.from, {});
    }
  }

  Schedule take() { return std::move(steps_); }

 private:
  struct Trade {
    unsigned level;
    int peer;
    Piece kept;
    Piece given;
  };

  [[nodiscard]] bool leads_to_root(int rank, unsigned level) const noexcept {
    return !root_ || block_of(rank, level, size_).contains(*root_);
  }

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
    steps_.push_back(Step::send(peer, {space_of(rank_, level)}).of(piece));
  }

  void reduce(unsigned level, int peer, Piece piece) {
    const Place to = level + 1 == tree_levels(size_) ? result_ : Place{Space::partial};
    steps_.push_back(Step::reduce(peer, {space_of(rank_, level)}, space_of(peer, level), to)
                         .of(piece)
                         .with_other_first(peer < rank_));
  }

  int rank_;
  int size_;
  std::optional<int> root_;
  Space start_;
  Place result_;
  Schedule steps_;
  std::vector<Piece> held_{Piece{}};
  std::vector<Trade> trades_;
};

Schedule halve_and_gather(ReductionBuilder builder, unsigned levels, bool confirms) {
  builder.halve(levels);
  builder.double_from(levels);
  builder.gather(levels);
  if (confirms) {
    builder.confirm_reads();
  }
  return builder.take();
}

unsigned levels_below_the_top(int size) noexcept { return std::max(tree_levels(size), 1U) - 1; }

}  // namespace

Schedule doubling_all_reduce(int rank, int size, bool premultiply, Space result) {
  ReductionBuilder builder(rank, size, premultiply, result);
  builder.double_from(0);
  return builder.take();
}

Schedule halving_all_reduce(int rank, int size, bool premultiply, bool halves_all, bool lends) {
  return halve_and_gather({rank, size, premultiply, Space::output},
                          halves_all || lends ? tree_levels(size) : levels_below_the_top(size),
                          lends);
}

Schedule tree_all_reduce(int rank, const Hosts& hosts, bool premultiply) {
  ReductionBuilder builder(rank, hosts.size(), premultiply, Space::output);
  builder.fold();
  Schedule steps = builder.take();
  std::ranges::copy(tree_broadcast(rank, hosts, 0), std::back_inserter(steps));
  return steps;
}

Schedule halving_reduce(int rank, int size, bool premultiply, int root) {
  const Space result = rank == root ? Space::output : Space::spare;
  return halve_and_gather({rank, size, premultiply, result, root}, levels_below_the_top(size),
                          /*confirms=*/false);
}

}  // namespace antiphon
