#include "actors/algorithms/schedules/collectives.hpp"

#include <optional>
#include <utility>

namespace antiphon {
namespace {

/// Builds one rank's steps of a scan. The rank keeps the total of its subtree, and its prefix. The
/// prefix grows leftwards by a whole subtree at a time, which gives the order of the pairwise tree.
class ScanBuilder {
 public:
  ScanBuilder(int rank, int size, bool premultiply, bool inclusive)
      : rank_(rank), size_(size), premultiply_(premultiply) {
    if (premultiply) {
      total_ = multiplied;
      steps_.push_back(Step::local(Action::prepare, {Space::input}, total_));
    }
    prefix_ = inclusive ? std::optional(total_) : std::nullopt;
  }

  void add(const Round& round) {
    // No rank comes after the last subtree, so its total is not needed.
    const bool keeps_total = subtree_of(rank_, round.level + 1, size_).last < size_;
    for (const int peer : round.to) {
      steps_.push_back(peer > rank_ || keeps_total ? Step::send(peer, total_)
                                                   : Step{Action::signal, peer});
    }
    const int peer = round.from;
    const Space form = round.level > 0 || premultiply_ ? Space::partial : Space::scratch;
    if (peer > rank_) {
      steps_.push_back(keeps_total ? Step::reduce(peer, total_, form, own_total)
                                   : Step{Action::wait_for_signal, peer});
    } else if (prefix_ && !keeps_total) {
      extend_prefix(Step::reduce(peer, *prefix_, form, own_prefix));
    } else {
      const Place theirs{form, prefix_ ? 2 : 1};
      steps_.push_back(Step::receive(peer, theirs));
      if (prefix_) {
        extend_prefix(Step::combine(*prefix_, theirs, own_prefix));
      } else {
        prefix_ = theirs;
      }
      if (keeps_total) {
        steps_.push_back(Step::combine(total_, theirs, own_total).with_other_first(true));
      }
    }
    total_ = own_total;
  }

  Schedule take() {
    if (!prefix_) {
      steps_.push_back(Step::local(Action::fill, {}, {Space::output}));
    } else if (!steps_.empty() && steps_.back().other_first && steps_.back().to == own_prefix) {
      steps_.back().to = {Space::output};
    } else if (!steps_.empty() && steps_.back().action == Action::receive) {
      steps_.back().action = Action::receive_and_finish;
      steps_.back().to = {Space::output};
    } else {
      steps_.push_back(Step::local(Action::finish, *prefix_, {Space::output}));
    }
    return std::move(steps_);
  }

 private:
  static constexpr Place own_total{Space::partial, 0};
  static constexpr Place own_prefix{Space::partial, 1};
  static constexpr Place multiplied{Space::partial, 3};

  void extend_prefix(const Step& step) {
    steps_.push_back(step.with_other_first(true));
    prefix_ = own_prefix;
  }

  int rank_;
  int size_;
  bool premultiply_;
  Place total_{Space::input};
  std::optional<Place> prefix_;
  Schedule steps_;
};

}  // namespace

/// Recursive doubling at every size. A chain, in which each rank sends the buffer only once, would
/// break the tree's order; here a rank sends it at most once per level.
Schedule scan_schedule(const ScheduleRequest& request) {
  ScanBuilder builder(request.rank, request.size, request.premultiply,
                      /*inclusive=*/request.kind == CollectiveKind::scan);
  for (const Round& round : doubling_rounds(request.rank, request.size)) {
    builder.add(round);
  }
  Schedule steps = builder.take();
  if (!request.is_small()) {
    // Only a small schedule needs the barrier's frames that carry no data.
    std::erase_if(steps, [](const Step& step) {
      return step.action == Action::signal || step.action == Action::wait_for_signal;
    });
  }
  return steps;
}

}  // namespace antiphon
