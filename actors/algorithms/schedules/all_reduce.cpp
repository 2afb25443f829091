#include "actors/algorithms/schedules/collectives.hpp"

#include <optional>
#include <ranges>
#include <utility>

namespace antiphon {
namespace {

/// Builds one rank's steps of a reduction. Every combination of its members follows the pairwise
/// tree, so all give the same bits.
class ReductionBuilder {
 public:
  /// The result goes to `result`. With a `root`, only the steps that lead to the root are built.
  ReductionBuilder(const ScheduleRequest& request, Space result, std::optional<int> root = {})
      : rank_(request.rank),
        size_(request.size),
        root_(root),
        start_(request.premultiply ? Space::partial : Space::input),
        result_{result} {
    if (request.premultiply) {
      steps_.push_back(Step::local(Action::prepare, {Space::input}, {Space::partial}));
    }
    if (size_ == 1 && result != Space::partial) {
      steps_.push_back(Step::local(Action::finish, {start_}, result_));
    }
  }

  /// Recursive halving: at each of the lowest `levels`, a rank sends half of every piece that it
  /// holds to the sibling subtree, and reduces the other half.
  void halve(unsigned levels) {
    for (unsigned level = 0; level < levels; ++level) {
      const Subtree sibling = sibling_of(rank_, level, size_);
      const bool upper = (rank_ & (1 << level)) != 0;
      const std::size_t first_exchange = exchanges_.size();
      for (const Piece piece : std::exchange(held_, {})) {
        held_.push_back(piece.half(upper));
        if (sibling.size() == 0) {
          held_.push_back(piece.half(!upper));
        } else {
          exchanges_.push_back(
              {level, holder(sibling.first, piece), held_.back(), piece.half(!upper)});
          send(level, exchanges_.back().peer, exchanges_.back().sent);
        }
      }
      for (const Exchange& exchange : std::span(exchanges_).subspan(first_exchange)) {
        reduce(level, exchange.peer, exchange.kept);
      }
    }
  }

  /// Recursive doubling from `level` upwards: ranks exchange and reduce all pieces that they hold.
  void double_from(unsigned level) {
    // The subtrees of `level` take the place of ranks.
    for (const Round& round : doubling_rounds(rank_ >> level, ((size_ - 1) >> level) + 1)) {
      const unsigned height = level + round.level;
      for (const int subtree : round.to) {
        for (const Piece piece : held_) {
          if (leads_to_root(subtree << level, height)) {
            send(height, holder(subtree << level, piece), piece);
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

  /// Reverses the lowest `levels` halvings: ranks exchange the finished pieces.
  void gather(unsigned levels) {
    for (unsigned level = levels; level-- > 0;) {
      auto exchanges =
          std::views::filter(exchanges_, [=](auto& exchange) { return exchange.level == level; });
      for (const Exchange& exchange : exchanges) {
        if (leads_to_root(exchange.peer, level)) {
          steps_.push_back(Step::send(exchange.peer, result_).of(exchange.kept));
        }
      }
      for (const Exchange& exchange : exchanges) {
        if (leads_to_root(rank_, level)) {
          steps_.push_back(Step::receive(exchange.peer, result_).of(exchange.sent));
        }
      }
    }
  }

  /// Halves at the lowest `levels`, doubles at the other levels, and gathers the pieces.
  void halve_and_gather(unsigned levels) {
    halve(levels);
    double_from(levels);
    gather(levels);
  }

  /// Tells each peer of a halving that its data has been read, and waits to be told the same.
  void acknowledge_reads() {
    for (const Action action : {Action::signal, Action::wait_for_signal}) {
      for (const Exchange& exchange : exchanges_) {
        steps_.push_back({action, exchange.peer});
      }
    }
  }

  /// Reduces each subtree on its first rank.
  void reduce_to_rank_0() {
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
  struct Exchange {
    unsigned level;
    int peer;
    Piece kept;
    Piece sent;
  };

  [[nodiscard]] bool leads_to_root(int rank, unsigned level) const noexcept {
    return !root_ || subtree_of(rank, level, size_).contains(*root_);
  }

  /// The rank that holds `piece` in the subtree that starts at `first`, after `piece.depth`
  /// halvings.
  [[nodiscard]] int holder(int first, Piece piece) const noexcept {
    for (unsigned level = piece.depth; level-- > 0;) {
      const bool upper = ((piece.index >> (piece.depth - 1 - level)) & 1U) != 0;
      if (upper && first + (1 << level) < size_) {
        first += 1 << level;
      }
    }
    return first;
  }

  /// The space that holds the data of `rank` at `level`. Before its first exchange, that is
  /// `start_`.
  [[nodiscard]] Space space_of(int rank, unsigned level) const noexcept {
    return subtree_of(rank, level, size_).size() == 1 ? start_ : Space::partial;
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
  std::vector<Exchange> exchanges_;
};

unsigned levels_below_top(int size) noexcept { return std::max(tree_levels(size), 1U) - 1; }

}  // namespace

Schedule doubling_all_reduce(const ScheduleRequest& request, Space result) {
  ReductionBuilder builder(request, result);
  builder.double_from(0);
  return builder.take();
}

/// Small: recursive doubling, which exchanges the whole buffer at every level.
/// Large: recursive halving and doubling, in which each rank sends less than twice the buffer.
Schedule all_reduce_schedule(const ScheduleRequest& request) {
  if (request.is_small()) {
    return doubling_all_reduce(request, Space::output);
  }
  ReductionBuilder builder(request, Space::output);
  if (const Hosts hosts(request.hosts); !hosts.are_subtrees()) {
    // Halving would send data back and forth between these hosts. Instead, only the partial results
    // that the tree's order requires leave a host, and the result enters each host once.
    builder.reduce_to_rank_0();
    Schedule steps = builder.take();
    std::ranges::copy(tree_broadcast(request.rank, hosts, 0), std::back_inserter(steps));
    return steps;
  }
  // A doubling round overwrites the data that it sends, which a zero-copy peer may still be
  // reading.
  const bool is_zero_copy = request.algorithm == Algorithm::zero_copy;
  builder.halve_and_gather(request.halves_top_level || is_zero_copy
                               ? tree_levels(request.size)
                               : levels_below_top(request.size));
  if (is_zero_copy) {
    builder.acknowledge_reads();
  }
  return builder.take();
}

/// Small: an all-reduce, whose result only the root keeps.
/// Large: the steps of recursive halving and doubling that lead to the root.
Schedule reduce_schedule(const ScheduleRequest& request) {
  const Space result = request.rank == request.root ? Space::output : Space::scratch;
  if (request.is_small()) {
    return doubling_all_reduce(request, result);
  }
  ReductionBuilder builder(request, result, request.root);
  builder.halve_and_gather(levels_below_top(request.size));
  return builder.take();
}

}  // namespace antiphon
