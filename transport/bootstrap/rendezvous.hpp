#pragma once

#include "transport/transport.hpp"

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace antiphon {

/// The all-gather through which the ranks of a job exchange addresses before they have links.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  [[nodiscard]] virtual int rank() const noexcept = 0;
  [[nodiscard]] virtual int size() const noexcept = 0;

  /// Blocks until every rank has called it, and returns all ranks' values. Throws `Error`.
  virtual std::vector<std::string> all_gather(const std::string& own) = 0;

  /// Whether only the job can read the exchanged values, so that they may include a secret.
  [[nodiscard]] virtual bool is_private() const noexcept { return true; }
  /// The local IP address by which this rank reached the rendezvous, or empty if unknown.
  [[nodiscard]] virtual std::string local_address() { return {}; }
  /// The IP address at which this rank connected to rank 0, or empty if it made no such connection.
  [[nodiscard]] virtual std::string master_address() { return {}; }

  /// Throws an `Error` with the reason if this rank cannot have links over MPI.
  virtual void check_mpi_links() const;
  /// Makes the MPI transport. `check_mpi_links` must have passed.
  virtual std::unique_ptr<Transport> connect_mpi(const std::vector<PeerId>& /*peers*/) {
    return nullptr;
  }

  /// A function for the runtime to call at shutdown if it has lost a peer. May be null.
  [[nodiscard]] virtual std::function<void()> peer_loss_handler() const { return nullptr; }

  /// Runs `step` on every rank, and gathers the strings that `step` returns, if any. If `step`
  /// throws on one rank, every rank throws, so that no rank is left waiting for the next step.
  template <class Step>
  std::vector<std::string> run_on_all(Step step) {
    return gather_outcomes([&] {
      if constexpr (std::is_void_v<decltype(step())>) {
        step();
        return std::string();
      } else {
        return std::string(step());
      }
    });
  }

 private:
  std::vector<std::string> gather_outcomes(const std::function<std::string()>& step);
};

}  // namespace antiphon
