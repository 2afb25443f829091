#include "actors/algorithms/collective_traits.hpp"
#include "actors/algorithms/schedules/collectives.hpp"
#include "actors/algorithms/schedules/schedule_key.hpp"
#include "actors/algorithms/schedules/tree.hpp"
#include "tests/support/check.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr int max_ranks = 33;

using Terms = std::vector<std::string>;

/// "3" for the input of rank 3, and "3.1" for block 1 of that input.
std::string term_of(int owner, int index, bool has_blocks) {
  return std::to_string(owner) + (has_blocks ? '.' + std::to_string(index) : "");
}

bool has_input_blocks(CollectiveKind kind) {
  return kind == CollectiveKind::reduce_scatter || kind == CollectiveKind::scatter ||
         kind == CollectiveKind::all_to_all;
}

/// Runs schedules on symbols instead of numbers, so that a result spells out its order.
class Interpreter {
 public:
  Interpreter(const ScheduleKey& key, const std::vector<int>& hosts)
      : count_(key.kind <= CollectiveKind::reduce ? std::bit_ceil(hosts.size()) : 1) {
    const auto size = static_cast<int>(hosts.size());
    for (int number = 0; number < size; ++number) {
      Rank& rank = ranks_.emplace_back(Rank{make_schedule(key, number, hosts)});
      for (int block = 0; block < size; ++block) {
        std::ranges::fill(at(rank, {Space::input, block}, {}),
                          term_of(number, block, has_input_blocks(key.kind)));
      }
      std::ranges::fill(at(rank, {Space::output}, {}),
                        key.kind == CollectiveKind::broadcast ? std::to_string(number) : "?");
    }
    for (bool moved = true; std::exchange(moved, false);) {
      for (int rank = 0; rank < size; ++rank) {
        while (step(rank)) {
          moved = true;
        }
      }
    }
  }

  /// Whether every step has run, and every frame has been received.
  [[nodiscard]] bool ended() const {
    return std::ranges::all_of(frames_, [](const auto& link) { return link.second.empty(); }) &&
           std::ranges::all_of(ranks_,
                               [](const Rank& rank) { return rank.next == rank.steps.size(); });
  }
  /// The term that fills a block of the output, or "mixed" if its elements differ.
  [[nodiscard]] std::string output(int rank, int block) {
    const auto terms = at(ranks_[static_cast<std::size_t>(rank)], {Space::output, block}, {});
    return std::ranges::count(terms, terms.front()) == std::ssize(terms) ? terms.front() : "mixed";
  }

 private:
  struct Rank {
    Schedule steps;
    std::size_t next = 0;
    std::array<Terms, 4> spaces{};
  };
  struct Frame {
    bool partial;
    Terms terms;
  };

  std::span<std::string> at(Rank& rank, Place place, const Step& step) const {
    Terms& space = rank.spaces.at(static_cast<std::size_t>(place.space));
    const std::size_t first = count_ * static_cast<std::size_t>(place.block);
    const std::size_t count = count_ * static_cast<std::size_t>(step.blocks);
    space.resize(std::max(space.size(), first + count), "?");
    return std::span(space)
        .subspan(first)
        .first(step.piece.end(count))
        .subspan(step.piece.begin(count));
  }

  bool step(int number) {
    Rank& rank = ranks_[static_cast<std::size_t>(number)];
    if (rank.next == rank.steps.size()) {
      return false;
    }
    const Step& step = rank.steps[rank.next];
    const auto read = [&](Place place) {
      const auto terms = at(rank, place, step);
      return Terms(terms.begin(), terms.end());
    };
    const Terms own = read(step.from);
    Terms other = read(step.other);
    if (step.sends()) {
      frames_[{number, step.peer}].push_back(
          {step.from.space == Space::partial, step.action == Action::send ? own : Terms()});
    } else if (step.receives()) {
      auto& frames = frames_[{step.peer, number}];
      const bool has_data = step.action != Action::wait_for_signal;
      if (frames.empty() || frames.front().terms.size() != (has_data ? own.size() : 0) ||
          (has_data && frames.front().partial != (step.other.space == Space::partial))) {
        return false;
      }
      other = std::move(frames.front().terms);
      frames.pop_front();
    }
    if (!step.sends() && step.action != Action::wait_for_signal) {
      std::ranges::transform(own, other, at(rank, step.to, step).begin(),
                             [&](const auto& a, const auto& b) { return apply(step, a, b); });
    }
    ++rank.next;
    return true;
  }

  static std::string apply(const Step& step, const std::string& own, const std::string& other) {
    switch (step.action) {
      case Action::receive:
      case Action::receive_and_finish: return other;
      case Action::reduce:
      case Action::combine:
        return '(' + (step.other_first ? other + '+' + own : own + '+' + other) + ')';
      case Action::prepare: return 'f' + own;
      case Action::fill: return "identity";
      default: return own;
    }
  }

  std::size_t count_;
  std::vector<Rank> ranks_;
  std::map<std::pair<int, int>, std::deque<Frame>> frames_;
};

/// "((0+1)+2)"
std::string pairwise_tree(const ScheduleKey& key, int first, int size, int block) {
  if (size <= 1) {
    return size == 0
               ? "identity"
               : (key.premultiply ? "f" : "") + term_of(first, block, has_input_blocks(key.kind));
  }
  const auto left = static_cast<int>(std::bit_floor(static_cast<unsigned>(size - 1)));
  return '(' + pairwise_tree(key, first, left, block) + '+' +
         pairwise_tree(key, first + left, size - left, block) + ')';
}

std::string expected_output(const ScheduleKey& key, int size, int rank, int block) {
  const bool is_root = rank == key.root;
  switch (key.kind) {
    case CollectiveKind::broadcast: return std::to_string(key.root);
    case CollectiveKind::reduce: return is_root ? pairwise_tree(key, 0, size, 0) : "?";
    case CollectiveKind::scan: return pairwise_tree(key, 0, rank + 1, 0);
    case CollectiveKind::exclusive_scan: return pairwise_tree(key, 0, rank, 0);
    case CollectiveKind::all_gather: return std::to_string(block);
    case CollectiveKind::gather: return is_root ? std::to_string(block) : "?";
    case CollectiveKind::scatter: return term_of(key.root, rank, true);
    case CollectiveKind::all_to_all: return term_of(block, rank, true);
    default: return pairwise_tree(key, 0, size, rank);
  }
}

bool gives_the_right_output(const ScheduleKey& key, const std::vector<int>& hosts) {
  const auto size = static_cast<int>(hosts.size());
  const bool has_blocks = key.kind == CollectiveKind::all_gather ||
                          key.kind == CollectiveKind::gather ||
                          key.kind == CollectiveKind::all_to_all;
  Interpreter run(key, hosts);
  bool right = run.ended();
  for (int rank = 0; rank < size; ++rank) {
    for (int block = 0; block < (has_blocks ? size : 1); ++block) {
      right = right && run.output(rank, block) == expected_output(key, size, rank, block);
    }
  }
  return right;
}

template <class Check>
void for_each_kind_and_size(Check check) {
  // All but the barrier, which has no data, and the table's last entry, which is no kind.
  for (std::size_t index = 1; index + 1 < collective_traits.size(); ++index) {
    const auto kind = static_cast<CollectiveKind>(index);
    for (int size = 1; size <= max_ranks; ++size) {
      BOOST_TEST_INFO_SCOPE("kind " << static_cast<int>(kind) << ", size " << size);
      check(
          ScheduleKey{
              .kind = kind, .premultiply = reduces(kind) && size % 3 == 0, .root = size * 5 / 7},
          size);
    }
  }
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

BOOST_AUTO_TEST_CASE(every_algorithm_gives_the_right_terms_in_the_order_of_the_pairwise_tree) {
  CHECK_EQ(pairwise_tree({}, 0, 7, 0), "(((0+1)+(2+3))+((4+5)+6))");
  for_each_kind_and_size([](ScheduleKey key, int size) {
    std::vector<int> hosts(static_cast<std::size_t>(size));
    for (const Algorithm algorithm :
         {Algorithm::latency, Algorithm::zero_copy, Algorithm::bandwidth}) {
      key.algorithm = algorithm;
      key.halves_top_level = size % 2 == 0;
      CHECK(gives_the_right_output(key, hosts));
    }
    std::ranges::generate(hosts, [rank = 0]() mutable { return rank++ / 3 % 4; });
    key.premultiply = !key.premultiply && key.kind >= CollectiveKind::all_reduce &&
                      key.kind <= CollectiveKind::exclusive_scan;
    CHECK(gives_the_right_output(key, hosts));
  });
}

BOOST_AUTO_TEST_CASE(small_collectives_have_exactly_the_frames_of_the_signature_check) {
  for_each_kind_and_size([](const ScheduleKey& key, int size) {
    const std::vector<int> hosts(static_cast<std::size_t>(size));
    for (int rank = 0; rank < size; ++rank) {
      CHECK(frames_of(make_schedule(key, rank, hosts)) == frames_of(doubling_barrier(rank, size)));
    }
  });
}

BOOST_AUTO_TEST_CASE(no_frame_of_a_small_all_to_all_has_more_blocks_than_the_buffer) {
  for (const int size : {3, 7, 21, 43, 85, 171, 293}) {
    const std::vector<int> hosts(static_cast<std::size_t>(size));
    int most = 0;
    for (int rank = 0; rank < size; ++rank) {
      for (const Step& step : make_schedule({.kind = CollectiveKind::all_to_all}, rank, hosts)) {
        most = std::max(most, step.sends() ? step.blocks : 0);
      }
    }
    CHECK(most <= size);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
