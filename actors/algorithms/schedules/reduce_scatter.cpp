#include "actors/algorithms/schedules/reduce_scatter.hpp"

#include "actors/algorithms/schedules/all_reduce.hpp"
#include "actors/algorithms/schedules/tree.hpp"

#include <utility>

namespace antiphon {
namespace {

/// Reduces the parts of one block, keeping a stack of the subtrees that are complete so far.
class Folder {
 public:
  Folder(int rank, int size, bool premultiply) : size_(size), premultiply_(premultiply) {
    Place own{Space::input, rank};
    if (premultiply) {
      add(Step::local(Action::prepare, own, {Space::partial, 1}));
      own = steps_.back().to;
    }
    stack_.push_back({rank, 1, own});
  }

  void trade_with(int peer) {
    const Place theirs{Space::input, peer};
    if (premultiply_) {
      steps_.push_back(Step::local(Action::prepare, theirs, {Space::partial}));
    }
    steps_.push_back(
        Step::send(peer, premultiply_ ? Place{Space::partial} : theirs).sized_as(theirs));

    const Space form = premultiply_ ? Space::partial : Space::spare;
    if (const Subtree part{peer, 1, {form}}; are_siblings(stack_.back(), part)) {
      join(Step::reduce(peer, stack_.back().place, form, {}), part);
    } else {
      stack_.push_back({peer, 1, {form, static_cast<int>(stack_.size()) + 1}});
      add(Step::receive(peer, stack_.back().place));
    }
    while (stack_.size() > 1 && are_siblings(stack_.end()[-2], stack_.back())) {
      const Subtree top = stack_.back();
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
  struct Subtree {
    int rank;  ///< Any one of its ranks.
    int ranks;
    Place place;
  };

  [[nodiscard]] bool are_siblings(const Subtree& a, const Subtree& b) const noexcept {
    return block_of(a.rank, meeting_level(a.rank, b.rank) + 1, size_).size() == a.ranks + b.ranks;
  }

  /// Has `step` join `other` to the top of the stack.
  void join(Step step, const Subtree& other) {
    Subtree& top = stack_.back();
    top.ranks += other.ranks;
    top.place = step.to = top.ranks == size_
                              ? Place{Space::output}
                              : Place{Space::partial, static_cast<int>(stack_.size())};
    add(step.with_other_first(other.rank < top.rank));
  }

  void add(const Step& step) { steps_.push_back(step.sized_as({Space::output})); }

  int size_;
  bool premultiply_;
  std::vector<Subtree> stack_;  ///< The nth is in block n + 1. Block 0 is for what is being sent.
  Schedule steps_;
};

}  // namespace

Schedule doubling_reduce_scatter(int rank, int size, bool premultiply) {
  Schedule steps = doubling_all_reduce(rank, size, premultiply, Space::partial);
  for (Step& step : steps) {
    step = step.spanning(size);
  }
  const Space reduced = steps.empty() ? Space::input : Space::partial;
  steps.push_back(Step::local(Action::finish, {reduced, rank}, {Space::output}));
  return steps;
}

Schedule pairwise_reduce_scatter(int rank, int size, bool premultiply) {
  Folder folder(rank, size, premultiply);
  for (const int peer : pairwise_order(rank, size)) {
    folder.trade_with(peer);
  }
  return folder.take();
}

}  // namespace antiphon
