#include "transport/bootstrap/rendezvous.hpp"

#include <antiphon/error.hpp>

#include <fmt/format.h>

#include <optional>

namespace antiphon {

void Rendezvous::check_mpi_links() const {
  throw Error(ErrorCode::invalid_argument, "launch",
              "the ranks did not find each other through MPI");
}

// Each rank contributes a status byte (0, or its ErrorCode plus 1), followed by its result or by
// the reason for its failure.
std::vector<std::string> Rendezvous::gather_outcomes(const std::function<std::string()>& step) {
  std::optional<Error> failure;
  std::string own;
  try {
    own = '\0' + step();
  } catch (...) {
    failure = Error::from(std::current_exception());
    const ErrorCode code =
        failure->code() == ErrorCode::exception ? ErrorCode::system : failure->code();
    failure = Error(code, "launch", failure->reason(), failure->ranks());
    own = static_cast<char>(1 + static_cast<int>(code)) + failure->reason();
  }
  std::vector<std::string> outcomes = all_gather(own);
  if (failure) {
    throw Error(*failure);
  }
  for (int rank = 0; std::string & outcome : outcomes) {
    const char status = outcome.at(0);
    outcome.erase(0, 1);
    if (status != 0) {
      throw Error(static_cast<ErrorCode>(status - 1), "launch",
                  fmt::format("on rank {}: {}", rank, outcome), {rank});
    }
    ++rank;
  }
  return outcomes;
}

}  // namespace antiphon
