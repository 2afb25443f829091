#include "actors/algorithms/schedules/all_to_all.hpp"

#include "actors/algorithms/schedules/tree.hpp"

#include <map>
#include <utility>

namespace antiphon {
namespace {

/// The ranks that get the blocks of `rank`'s block of `level` by way of `rank`.
std::vector<int> customers_of(int rank, unsigned level, int size) {
  std::vector<int> customers;
  for (int customer = 0; customer < size; ++customer) {
    int carrier = customer;
    for (unsigned above = tree_levels(size); above-- > level;) {
      if (sibling_of(carrier, above, size).contains(rank)) {
        carrier = informant_of(carrier, above, size);
      }
    }
    if (carrier == rank) {
      customers.push_back(customer);
    }
  }
  return customers;
}

/// Keeps a row for each customer, with a cell from each rank of this rank's block so far.
class Sorter {
 public:
  Sorter(int rank, int size) : rank_(rank), size_(size), used_(size) {
    for (int customer = 0; customer < size; ++customer) {
      rows_[customer] = customer;
      steps_.push_back(Step::local(Action::copy, {Space::input, customer}, cell(customer)));
    }
  }

  void add(const Round& round) {
    const int width = block_of(rank_, round.level, size_).size();
    const int parcel = used_;
    for (const int peer : round.to) {
      used_ = parcel;
      for (const int customer : customers_of(peer, round.level + 1, size_)) {
        append(rows_.at(customer), width);
      }
      steps_.push_back(Step::send(peer, cell(parcel)).spanning(used_ - parcel));
    }

    const std::vector<int> customers = customers_of(rank_, round.level + 1, size_);
    const int their_width = sibling_of(rank_, round.level, size_).size();
    used_ = parcel + (static_cast<int>(customers.size()) * their_width);
    steps_.push_back(Step::receive(round.from, cell(parcel)).spanning(used_ - parcel));
    for (int theirs = parcel; const int customer : customers) {
      const int ours = std::exchange(rows_.at(customer), used_);
      if (round.from < rank_) {
        append(theirs, their_width);
        append(ours, width);
      } else {
        append(ours, width);
        append(theirs, their_width);
      }
      theirs += their_width;
    }
  }

  Schedule take() {
    for (int source = 0; source < size_; ++source) {
      const Place block{Space::output, source};
      steps_.push_back(
          Step::local(Action::copy, cell(rows_.at(rank_) + source), block).sized_as(block));
    }
    return std::move(steps_);
  }

 private:
  static Place cell(int index) noexcept { return {Space::spare, index}; }

  void append(int first, int cells) {
    steps_.push_back(Step::local(Action::copy, cell(first), cell(used_)).spanning(cells));
    used_ += cells;
  }

  int rank_;
  int size_;
  int used_;                 ///< Cells.
  std::map<int, int> rows_;  ///< The first cell of each customer's.
  Schedule steps_;
};

}  // namespace

Schedule doubling_all_to_all(int rank, int size) {
  Sorter sorter(rank, size);
  for (const Round& round : doubling_rounds(rank, size)) {
    sorter.add(round);
  }
  return sorter.take();
}

Schedule pairwise_all_to_all(int rank, int size) {
  Schedule steps;
  for (const int peer : pairwise_order(rank, size)) {
    steps.push_back(Step::send(peer, {Space::input, peer}));
    steps.push_back(Step::receive(peer, {Space::output, peer}));
  }
  steps.push_back(Step::local(Action::copy, {Space::input, rank}, {Space::output, rank}));
  return steps;
}

}  // namespace antiphon
