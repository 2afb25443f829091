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

  /// Links to `peers`, which cannot share memory with this rank. Throws `Error`.
  virtual std::unique_ptr<Transport> connect_network(const std::vector<int>& peers) = 0;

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
