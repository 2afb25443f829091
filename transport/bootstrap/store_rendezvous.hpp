#pragma once

#include <antiphon/store.hpp>

#include "transport/bootstrap/applicant.hpp"
#include "transport/bootstrap/rendezvous.hpp"

#include <exception>

namespace antiphon {

/// The rendezvous of ranks that share a key-value store. In each round all leave a value, and rank
/// 0 leaves the list of them, so that the calls grow only with the number of ranks.
class StoreRendezvous final : public Rendezvous {
 public:
  /// Claims the rank, and does not wait.
  StoreRendezvous(Store& store, Applicant self, Timeout timeout);
  StoreRendezvous(const StoreRendezvous&) = delete;
  StoreRendezvous& operator=(const StoreRendezvous&) = delete;
  /// Rank 0 waits here until the others have finished with the store, which its process may serve.
  ~StoreRendezvous() override;

  [[nodiscard]] int rank() const noexcept override { return self_.rank; }
  [[nodiscard]] int size() const noexcept override { return self_.size; }
  std::vector<std::string> all_gather(const std::string& own) override;
  [[nodiscard]] std::string local_address() override { return store_.local_address(); }

 private:
  /// Leaves this rank's card at `key`. Returns the one that was there before, if one was.
  std::optional<Applicant> claim(const std::string& key);
  [[nodiscard]] std::string key_of(int rank, int round) const;
  [[nodiscard]] std::string key_of(int rank) const { return key_of(rank, round_); }
  [[nodiscard]] std::string done_key_of(int rank) const;
  void wait_until_others_are_done();
  std::string await(const std::string& key, TimePoint deadline);
  /// Throws `error`, and leaves it for the others.
  [[noreturn]] void fail(const Error& error);

  Store& store_;
  Applicant self_;
  Timeout timeout_;
  std::string prefix_;
  int round_ = 0;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace antiphon
