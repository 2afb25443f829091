#include "actors/algorithms/schedules/collectives.hpp"

#include <utility>

namespace antiphon {
namespace {

/// Reduces the ranks' parts of one block, with a stack of the subtrees that are complete so far.
/// The parts arrive in the tree's order, so the stack has at most one partial result per level.
class TreeReducer {
 public:
  TreeReducer(int rank, int size, bool premultiply) : size_(size), premultiply_(premultiply) {
    Place own{Space::input, rank};
    if (premultiply) {
      add(Step::local(Action::prepare, own, {Space::partial, 1}));
      own = steps_.back().to;
    }
    stack_.push_back({rank, 1, own});
  }

  void exchange_with(int peer) {
    const Place theirs{Space::input, peer};
    if (premultiply_) {
      steps_.push_back(Step::local(Action::prepare, theirs, {Space::partial}));
    }
    steps_.push_back(
        Step::send(peer, premultiply_ ? Place{Space::partial} : theirs).sized_as(theirs));

    const Space form = premultiply_ ? Space::partial : Space::scratch;
    if (const PartialResult part{peer, 1, {form}}; are_siblings(stack_.back(), part)) {
      join(Step::reduce(peer, stack_.back().place, form, {}), part);
    } else {
      stack_.push_back({peer, 1, {form, static_cast<int>(stack_.size()) + 1}});
      add(Step::receive(peer, stack_.back().place));
    }
    while (stack_.size() > 1 && are_siblings(stack_.end()[-2], stack_.back())) {
      const PartialResult top = stack_.back();
      stack_.pop_back();
      join(Step::combine(stack_.back().place, top.place, {}), top);
    }
  }

  Schedule take() {
    if (size_ == 1) {
      add(Step::local(Action::finish, stack_.back().place, {Space::output}));
    }
    return std::move(steps_);
  }

 private:
  struct PartialResult {
    int rank;  ///< Any rank of the subtree.
    int ranks;
    Place place;
  };

  [[nodiscard]] bool are_siblings(const PartialResult& a, const PartialResult& b) const noexcept {
    return subtree_of(a.rank, merge_level(a.rank, b.rank) + 1, size_).size() == a.ranks + b.ranks;
  }

  /// Adds `step`, which combines `other` with the top of the stack.
  void join(Step step, const PartialResult& other) {
    PartialResult& top = stack_.back();
    top.ranks += other.ranks;
    top.place = step.to = top.ranks == size_
                              ? Place{Space::output}
                              : Place{Space::partial, static_cast<int>(stack_.size())};
    add(step.with_other_first(other.rank < top.rank));
  }

  void add(const Step& step) { steps_.push_back(step.sized_as({Space::output})); }

  int size_;
  bool premultiply_;
  /// Entry n is kept in block n + 1. Block 0 holds the part that is being sent.
  std::vector<PartialResult> stack_;
  Schedule steps_;
};

}  // namespace

/// Small: an all-reduce of all blocks, of which each rank finishes only its own.
/// Large: each rank sends every other rank that rank's block, and reduces its own as the parts
/// arrive. Between two ranks, the blocks fit the signature check's frames, so small calls use this
/// schedule too, except for a PREMUL_SUM.
Schedule reduce_scatter_schedule(const ScheduleRequest& request) {
  if (request.is_small() && (request.size != 2 || request.premultiply)) {
    Schedule steps = doubling_all_reduce(request, Space::partial);
    for (Step& step : steps) {
      step = step.spanning(request.size);
    }
    const Space reduced = steps.empty() ? Space::input : Space::partial;
    steps.push_back(Step::local(Action::finish, {reduced, request.rank}, {Space::output}));
    return steps;
  }
  TreeReducer reducer(request.rank, request.size, request.premultiply);
  for (const int peer : pairwise_order(request.rank, request.size)) {
    reducer.exchange_with(peer);
  }
  return reducer.take();
}

}  // namespace antiphon
