#pragma once

#include "transport/transport.hpp"

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace antiphon {

/// How the ranks of a job find each other, before they have links.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  [[nodiscard]] virtual int rank() const noexcept = 0;
  [[nodiscard]] virtual int size() const noexcept = 0;

  /// Blocks until every rank has called it, and returns what each brought. Throws `Error`.
  virtual std::vector<std::string> all_gather(const std::string& own) = 0;

  /// Whether only the job can read what passes here, so that a secret can.
  [[nodiscard]] virtual bool is_private() const noexcept { return true; }
  /// The IP address by which this rank reached the others, if it knows of one.
  [[nodiscard]] virtual std::string local_address() { return {}; }
  /// The IP address at which this rank reached rank 0, if it called rank 0 directly.
  [[nodiscard]] virtual std::string master_address() { return {}; }

  /// Throws an `Error` that says why, unless this rank can have links over MPI.
  virtual void check_mpi_links() const;
  /// After that check.
  virtual std::unique_ptr<Transport> connect_mpi(const std::vector<int>& /*peers*/) {
    return nullptr;
  }

  /// What to call, if anything, when a runtime that met here ends having lost a rank.
  [[nodiscard]] virtual std::function<void()> after_loss() const { return nullptr; }

  /// Runs `step` on every rank, and gathers the strings that it returns, if it returns any. If it
  /// throws on one rank then this throws on all, so that none is left waiting for the next step.
  template <class Step>
  std::vector<std::string> together(Step step) {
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
