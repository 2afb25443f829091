#include "transport/bootstrap/store_rendezvous.hpp"

#include "runtime/system/ranks_text.hpp"
#include "transport/bootstrap/fields.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <span>
#include <thread>
#include <utility>

namespace antiphon {
namespace {

using namespace std::chrono_literals;

/// How long rank 0 waits for a rank, which may be dead, to read the last round's result.
constexpr Duration linger_after_success = 30s;
/// How long rank 0 waits for a rank to read why the launch has failed.
constexpr Duration linger_after_failure = 1s;

class UserStore final : public BootstrapStore {
 public:
  explicit UserStore(Store& store) noexcept : store_(store) {}

  bool insert(const std::string& key, const std::string& value) override {
    return store_.insert(key, value);
  }
  std::optional<std::string> get(const std::string& key) override { return store_.get(key); }
  std::string local_address() override { return store_.local_address(); }
  [[nodiscard]] std::string name() const override { return "the store"; }
  [[nodiscard]] bool is_user_provided() const noexcept override { return true; }

  void wait(const std::string& key, TimePoint /*deadline*/) override {
    pause_ =
        std::exchange(last_key_, key) == key ? std::min<Duration>(pause_ * 3 / 2, 100ms) : 100us;
    std::this_thread::sleep_for(pause_);
  }

 private:
  Store& store_;
  std::string last_key_;
  Duration pause_{};
};

/// In each round, every rank inserts a value, and rank 0 inserts the list of all values. So the
/// number of calls is linear in the number of ranks.
class StoreRendezvous final : public Rendezvous {
 public:
  /// Claims the rank, and does not wait.
  StoreRendezvous(std::unique_ptr<BootstrapStore> store, RankClaim claim, Timeout timeout)
      : store_(std::move(store)),
        claim_(std::move(claim)),
        keys_(claim_.job_name),
        timeout_(timeout) {
    if (const auto first = insert_claim(keys_.first_claim)) {
      if (const auto conflict = first->conflict_with(claim_)) {
        fail(*conflict);
      }
    }
    if (const auto earlier = insert_claim(keys_.value(0, rank()))) {
      const Error error = earlier->duplicated_by(claim_);
      const char* const hint =
          is_private() ? "; each launch on a store needs a `job_name` of its own" : "";
      fail({error.code(), "launch", error.reason() + hint, error.ranks()});
    }
  }
  StoreRendezvous(const StoreRendezvous&) = delete;
  StoreRendezvous& operator=(const StoreRendezvous&) = delete;

  ~StoreRendezvous() override {
    try {
      if (rank() == 0) {
        wait_until_others_are_done();
      } else {
        store_->insert(keys_.done(rank()), "done");
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // The launch's outcome is known, and the store may end before it answers the last insert.
    }
  }

  [[nodiscard]] int rank() const noexcept override { return claim_.rank; }
  [[nodiscard]] int size() const noexcept override { return claim_.size; }
  [[nodiscard]] bool is_private() const noexcept override { return store_->is_user_provided(); }
  std::string local_address() override { return store_->local_address(); }
  std::string master_address() override { return store_->master_address(); }

  /// Round 0.
  void wait_for_all_claims(TimePoint deadline) {
    if (rank() != 0) {
      await(keys_.result(0), deadline);
      return;
    }
    // Rank 0's own store drops the claim of a process that dies, so look again after waiting.
    for (auto missing = missing_ranks(); !missing.empty(); missing = missing_ranks()) {
      for (const int other : missing) {
        await(keys_.value(0, other), deadline);
      }
    }
    store_->on_all_arrived();
    store_->insert(keys_.result(0), "complete");
  }

  std::vector<std::string> all_gather(const std::string& own) override {
    ++round_;
    const TimePoint deadline = timeout_.after(TimePoint::clock::now());
    store_->insert(keys_.value(round_, rank()), own);
    if (rank() != 0) {
      return unpack(await(keys_.result(round_), deadline), static_cast<std::size_t>(size()));
    }
    Fields all(static_cast<std::size_t>(size()));
    for (int other = 0; std::string & value : all) {
      value = await(keys_.value(round_, other++), deadline);
    }
    store_->insert(keys_.result(round_), pack(all));
    return all;
  }

 private:
  /// Inserts this rank's claim at `key`. Returns the claim that was there already, if any.
  std::optional<RankClaim> insert_claim(const std::string& key) {
    if (store_->insert(key, claim_.encode())) {
      return std::nullopt;
    }
    return RankClaim::decode(store_->get(key).value_or(""), claim_.protocol);
  }

  std::string await(const std::string& key, TimePoint deadline) {
    while (true) {
      if (auto value = store_->get(key)) {
        return std::move(*value);
      }
      if (const auto failure = store_->get(keys_.failure)) {
        // The key may have been set in between, and a completed round comes before the failure.
        if (!store_->get(key)) {
          throw unpack_error(*failure);
        }
      } else if (TimePoint::clock::now() >= deadline) {
        fail(timeout_error());
      } else {
        store_->wait(key, deadline);
      }
    }
  }

  /// The ranks that have no value in the current round.
  std::vector<int> missing_ranks() {
    std::vector<int> missing;
    for (int other = 0; other < size(); ++other) {
      // When many ranks time out together, the first to finish this scan ends the others' scans.
      if (const auto failure = other % 64 == 0 ? store_->get(keys_.failure) : std::nullopt) {
        throw unpack_error(*failure);
      }
      if (!store_->get(keys_.value(round_, other))) {
        missing.push_back(other);
      }
    }
    return missing;
  }

  Error timeout_error() {
    std::vector<int> missing = missing_ranks();
    if (round_ == 0 && !missing.empty()) {
      return missing_ranks_error(missing, store_->name(), timeout_,
                                 store_->get(keys_.hint).value_or(""));
    }
    if (missing.empty()) {
      missing.push_back(0);  // Rank 0 has not published the round's result.
    }
    return {ErrorCode::timeout, "launch",
            ranks_text(missing) + " stopped answering at " + store_->name(), missing};
  }

  /// Publishes `error` to the other ranks, and throws it.
  [[noreturn]] void fail(const Error& error) {
    store_->insert(keys_.failure, pack(error));
    throw Error(error);
  }

  void wait_until_others_are_done() {
    const bool has_failed = std::uncaught_exceptions() > exceptions_at_start_;
    const TimePoint deadline =
        TimePoint::clock::now() + (has_failed ? linger_after_failure : linger_after_success);
    for (int other = 1; other < size() && TimePoint::clock::now() < deadline;) {
      if (store_->get(keys_.done(other)) || (has_failed && !store_->get(keys_.value(0, other)))) {
        ++other;
      } else {
        store_->wait(keys_.done(other), deadline);
      }
    }
  }

  std::unique_ptr<BootstrapStore> store_;
  RankClaim claim_;
  StoreKeys keys_;
  Timeout timeout_;
  int round_ = 0;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace

std::unique_ptr<BootstrapStore> poll_user_store(Store& store) {
  return std::make_unique<UserStore>(store);
}

std::unique_ptr<Rendezvous> open_store_rendezvous(std::unique_ptr<BootstrapStore> store,
                                                  const RankClaim& claim, Timeout timeout,
                                                  TimePoint start) {
  auto rendezvous = std::make_unique<StoreRendezvous>(std::move(store), claim, timeout);
  rendezvous->wait_for_all_claims(timeout.after(start));
  return rendezvous;
}

Error missing_ranks_error(const std::vector<int>& ranks, std::string_view place, Timeout timeout,
                          std::string_view hint) {
  const double seconds = std::chrono::duration<double>(timeout.length()).count();
  return {ErrorCode::timeout, "launch",
          fmt::format("{} did not arrive at {} within {:g} s{}{}", ranks_text(ranks), place,
                      std::round(100 * seconds) / 100, hint.empty() ? "" : "; ", hint),
          ranks};
}

}  // namespace antiphon
