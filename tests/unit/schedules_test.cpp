#include "actors/schedules/all_reduce.hpp"
#include "actors/schedules/barrier.hpp"
#include "actors/schedules/broadcast.hpp"
#include "actors/schedules/tree.hpp"
#include "tests/support/check.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <map>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr int most_ranks = 33;
constexpr std::size_t count = 64;

using Terms = std::vector<std::string>;
using Generator = std::function<Schedule(int rank)>;

/// Runs schedules on symbols instead of numbers, so that a result spells out its order.
class Interpreter {
 public:
  Interpreter(int size, const Generator& generate) {
    for (int rank = 0; rank < size; ++rank) {
      const Terms own(count, std::to_string(rank));
      ranks_.push_back({generate(rank), 0, {own, Terms(count, "?"), own}, 0});
    }
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < size; ++rank) {
        while (step(rank)) {
          moved = true;
        }
      }
    }
  }

  /// Whether every step was done, every frame used, and every output is `term` throughout.
  [[nodiscard]] bool ended_with(const std::string& term) const {
    return std::ranges::all_of(frames_, [](const auto& link) { return link.second.empty(); }) &&
           std::ranges::all_of(ranks_, [&](const Rank& rank) {
             return rank.next == rank.steps.size() && rank.spaces[2] == Terms(count, term);
           });
  }

  [[nodiscard]] std::size_t most_sent() const {
    return std::ranges::max(ranks_, {}, &Rank::sent).sent;
  }

 private:
  struct Rank {
    Schedule steps;
    std::size_t next;
    std::array<Terms, 3> spaces;
    std::size_t sent;
  };
  struct Frame {
    Space space;
    Terms terms;
  };

  bool step(int number) {
    Rank& rank = ranks_[static_cast<std::size_t>(number)];
    if (rank.next == rank.steps.size()) {
      return false;
    }
    const Step& step = rank.steps[rank.next];
    const auto piece_in = [&](Space space) {
      return std::span(rank.spaces[static_cast<std::size_t>(space)])
          .first(step.piece.end(count))
          .subspan(step.piece.begin(count));
    };
    const auto from = piece_in(step.from);
    const auto to = piece_in(step.to);
    if (step.sends()) {
      const Terms terms = step.action == Action::send ? Terms(from.begin(), from.end()) : Terms();
      frames_[{number, step.peer}].push_back({step.from, terms});
      rank.sent += terms.size();
    } else if (step.receives()) {
      auto& frames = frames_[{step.peer, number}];
      if (frames.empty() || frames.front().space != step.theirs ||
          frames.front().terms.size() != (step.action == Action::await ? 0 : to.size())) {
        return false;
      }
      for (std::size_t index = 0; const std::string& theirs : frames.front().terms) {
        const auto& [left, right] =
            step.peer < number ? std::pair(theirs, from[index]) : std::pair(from[index], theirs);
        to[index++] = step.action == Action::reduce ? sum(left, right) : theirs;
      }
      frames.pop_front();
    } else {
      std::ranges::transform(from, to.begin(), [&](const std::string& term) {
        return step.action == Action::prepare ? 'f' + term : term;
      });
    }
    ++rank.next;
    return true;
  }

  static std::string sum(const std::string& left, const std::string& right) {
    return '(' + left + '+' + right + ')';
  }

  std::vector<Rank> ranks_;
  std::map<std::pair<int, int>, std::deque<Frame>> frames_;
};

/// "((0+1)+2)"
std::string pairwise_tree(int first, int size, const std::string& prefix) {
  if (size == 1) {
    return prefix + std::to_string(first);
  }
  const auto left = static_cast<int>(std::bit_floor(static_cast<unsigned>(size - 1)));
  return '(' + pairwise_tree(first, left, prefix) + '+' +
         pairwise_tree(first + left, size - left, prefix) + ')';
}

std::vector<std::pair<bool, int>> frames_of(const Schedule& schedule) {
  std::vector<std::pair<bool, int>> frames;
  for (const Step& step : schedule) {
    if (step.sends() || step.receives()) {
      frames.emplace_back(step.sends(), step.peer);
    }
  }
  return frames;
}

BOOST_AUTO_TEST_SUITE(schedules)

BOOST_AUTO_TEST_CASE(every_all_reduce_follows_the_pairwise_tree) {
  CHECK_EQ(pairwise_tree(0, 7, ""), "(((0+1)+(2+3))+((4+5)+6))");
  using enum AllReduceAlgorithm;
  for (int size = 1; size <= most_ranks; ++size) {
    for (const AllReduceAlgorithm algorithm : {doubling, halving, lending}) {
      for (const bool premultiply : {false, true}) {
        const Interpreter run(size, [&](int rank) {
          return all_reduce_schedule(rank, size, algorithm, premultiply);
        });
        BOOST_TEST_INFO("size " << size << ", algorithm " << static_cast<int>(algorithm));
        CHECK(run.ended_with(pairwise_tree(0, size, premultiply ? "f" : "")));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(in_a_large_all_reduce_no_rank_sends_more_than_twice_the_buffer) {
  for (int size = 1; size <= most_ranks; ++size) {
    for (const auto algorithm : {AllReduceAlgorithm::halving, AllReduceAlgorithm::lending}) {
      const Interpreter run(
          size, [&](int rank) { return all_reduce_schedule(rank, size, algorithm, false); });
      BOOST_TEST_INFO("size " << size << " sends " << run.most_sent());
      CHECK(run.most_sent() <= 2 * count);
    }
  }
}

BOOST_AUTO_TEST_CASE(every_broadcast_reaches_every_rank) {
  for (int size = 1; size <= most_ranks; ++size) {
    for (const int root : {0, size / 2, size - 1}) {
      for (const auto generate : {doubling_broadcast, tree_broadcast}) {
        CHECK(Interpreter(size, [&](int rank) {
                return generate(rank, size, root);
              }).ended_with(std::to_string(root)));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(small_collectives_have_just_the_frames_of_the_agreement) {
  for (int size = 1; size <= most_ranks; ++size) {
    for (int rank = 0; rank < size; ++rank) {
      const auto pattern = frames_of(barrier_schedule(rank, size));
      CHECK(frames_of(all_reduce_schedule(rank, size, AllReduceAlgorithm::doubling, true)) ==
            pattern);
      CHECK(frames_of(doubling_broadcast(rank, size, size / 3)) == pattern);
      CHECK(doubling_rounds(rank, size).size() <= tree_levels(size));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
