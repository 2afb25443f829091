#pragma once

#include <antiphon/timeout.hpp>

#include "transport/bootstrap/rendezvous.hpp"
#include "transport/mpi/session.hpp"

namespace antiphon {

/// The rendezvous of the members of an MPI communicator. It uses a duplicate of the communicator.
class MpiRendezvous final : public Rendezvous {
 public:
  /// Blocks until every member has called it, or until `timeout` has passed.
  MpiRendezvous(MPI_Comm communicator, Timeout timeout);

  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return size_; }
  std::vector<std::string> all_gather(const std::string& own) override;
  void check_mpi_links() const override { mpi::require_thread_support(); }
  std::unique_ptr<Transport> connect_mpi(const std::vector<PeerId>& peers) override;
  [[nodiscard]] std::function<void()> peer_loss_handler() const override {
    return mpi::skip_finalize;
  }

 private:
  struct Memory;

  template <class Start>
  void complete(const char* call, Start start);

  Timeout timeout_;
  TimePoint deadline_;
  int rank_ = 0;
  int size_ = 0;
  std::shared_ptr<Memory> memory_;
  std::shared_ptr<mpi::Communicator> communicator_;
};

}  // namespace antiphon
