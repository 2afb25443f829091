#pragma once

#include "transport/bootstrap/rendezvous.hpp"

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace antiphon {

/// The rendezvous of ranks that are threads of one process.
class ThreadRendezvous final : public Rendezvous {
 public:
  /// The state that the ranks share.
  class Shared {
   public:
    explicit Shared(int size) : size_(size), values_(static_cast<std::size_t>(size)) {}
    /// Fails every current and future `all_gather`. For when a rank will never call it.
    void abandon() noexcept;

   private:
    friend ThreadRendezvous;

    const int size_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::string> values_;
    std::vector<std::string> gathered_;
    int arrived_ = 0;
    std::uint64_t round_ = 0;
    bool abandoned_ = false;
  };

  ThreadRendezvous(Shared& shared, int rank) noexcept : shared_(shared), rank_(rank) {}

  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return shared_.size_; }
  std::vector<std::string> all_gather(const std::string& own) override;

 private:
  Shared& shared_;
  int rank_;
};

}  // namespace antiphon
