#include "tests/simulation/recovering_rank.hpp"

#include <numeric>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::byte overwritten{0xA5};

}  // namespace

RecoveringRank::RecoveringRank(Simulation& simulation, History& history, int rank)
    : simulation_(simulation), history_(history), rank_(rank), group_(simulation.world(rank)) {
  move_to(group_);
  // `next_lost_rank` links this rank to all others, which would hide the paths of a rank with few
  // links.
  if (simulation.below(4) == 0) {
    loss_ = group_.next_lost_rank();
  }
}

void RecoveringRank::move_to(const Group& group) {
  std::vector<int> members(static_cast<std::size_t>(group.size()));
  for (int rank = 0; int& member : members) {
    member = *group.translate(rank++, simulation_.world(rank_));
  }
  if (history_.generations.size() == generation_) {
    auto& made = history_.generations.emplace_back(History::Generation{members, {}});
    made.collectives.push_back(draw_collective(simulation_, group.size()));
    made.collectives.push_back(draw_collective(simulation_, group.size()));
  }
  BOOST_REQUIRE_MESSAGE(members == generation().members,
                        "two ranks have shrunk to different groups");
  group_ = group;
}

void RecoveringRank::begin_work() {
  has_worked_ = true;
  has_failed_ = false;
  for (std::uint64_t key = 0; RandomCollective & collective : generation().collectives) {
    issue(simulation_, collective, key++ == 0 ? group_ : group_.keyed(key), rank_);
    RandomCollective::Part& part = collective.part(group_.rank());
    tasks_.push_back({detail::Access::state(part.future),
                      [&collective, rank = group_.rank()] { return collective.is_right(rank); },
                      {part.input, part.output}});
  }
  exchange_messages();
}

void RecoveringRank::exchange_messages() {
  const int size = group_.size();
  const int from = (group_.rank() + size - 1) % size;
  const std::size_t bytes = generation_ % 2 == 0 ? 700 : 10;
  const auto out = simulation_.memory(rank_, bytes, simulation_.below(2) == 0);
  const auto in = simulation_.memory(rank_, bytes, /*shared=*/false);
  std::ranges::fill(out, static_cast<std::byte>(group_.rank() + 1));
  tasks_.push_back({detail::Access::state(group_.send(out, (group_.rank() + 1) % size)),
                    [] { return true; },
                    {out}});
  tasks_.push_back(
      {detail::Access::state(group_.recv(in, from)),
       [=] { return std::ranges::count(in, static_cast<std::byte>(from + 1)) == std::ssize(in); },
       {in}});
}

void RecoveringRank::record_error(const Error& error) {
  std::vector<int> named;
  for (const int rank : error.ranks()) {
    named.push_back(members().at(static_cast<std::size_t>(rank)));  // NOLINT(*-vector-operation)
  }
  history_.errors.emplace(rank_, std::pair(error, named));
  BOOST_TEST_MESSAGE("rank " << rank_ << " in generation " << generation_ << ": " << error.what());
}

void RecoveringRank::finish(Task& task) {
  task.failure = task.state->exception();
  if (task.failure) {
    record_error(Error::from(task.failure));
    if (!std::exchange(has_failed_, true)) {
      group_.abort();
    }
  } else {
    CHECK(task.is_right());
  }
  for (const auto memory : task.memory) {
    std::ranges::fill(memory, overwritten);
  }
}

bool RecoveringRank::advance(std::size_t last) {
  const auto done =
      std::ranges::find_if(tasks_, [](const Task& task) { return task.state->ready(); });
  if (done != tasks_.end()) {
    completed_tasks_.push_back(std::move(*done));
    tasks_.erase(done);
    finish(completed_tasks_.back());
  } else if (loss_.valid() && completed(loss_)) {
    const auto loss = std::exchange(loss_, {}).result();
    if (loss) {
      history_.losses.emplace(rank_, loss.value());
      loss_ = simulation_.world(rank_).next_lost_rank();
    }
  } else if (shrunk_.valid() && completed(shrunk_)) {
    const auto shrunk = std::exchange(shrunk_, {}).result();
    has_given_up_ = !shrunk;
    if (shrunk) {
      ++generation_;
      has_worked_ = false;
      move_to(shrunk.value());
    } else {
      record_error(shrunk.error());
    }
  } else if (!has_worked_) {
    begin_work();
  } else if (!is_waiting() && !has_given_up_ && generation_ < last) {
    shrunk_ = group_.shrink();
  } else {
    return false;
  }
  return true;
}

void RecoveringRank::check_completed_tasks() const {
  for (const Task& task : completed_tasks_) {
    CHECK(task.state->exception() == task.failure);
    for (const auto memory : task.memory) {
      CHECK(std::ranges::count(memory, overwritten) == std::ssize(memory));
    }
  }
}

}  // namespace test
