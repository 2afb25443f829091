#pragma once

#include "transport/bootstrap/rendezvous.hpp"

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace antiphon {

/// The rendezvous of ranks that are threads of one process.
class ThreadRendezvous final : public Rendezvous {
 public:
  /// What the ranks share.
  class Table {
   public:
    explicit Table(int size) : size_(size), brought_(static_cast<std::size_t>(size)) {}
    /// Fails every present and later wait: some rank will never come.
    void abandon() noexcept;

   private:
    friend ThreadRendezvous;

    const int size_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::string> brought_;
    std::vector<std::string> gathered_;
    int arrived_ = 0;
    std::uint64_t round_ = 0;
    bool abandoned_ = false;
  };

  ThreadRendezvous(Table& table, int rank) noexcept : table_(table), rank_(rank) {}

  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return table_.size_; }
  std::vector<std::string> all_gather(const std::string& own) override;

 private:
  Table& table_;
  int rank_;
};

}  // namespace antiphon
