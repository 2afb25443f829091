#include "transport/bootstrap/store_rendezvous.hpp"

#include "runtime/loop/clock.hpp"
#include "transport/bootstrap/fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>
#include <utility>

namespace antiphon {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_pause = 100us;
/// How long rank 0 keeps the store for a rank that has yet to read the last list, and may be dead.
constexpr Duration linger_after_success = 30s;
/// The same for a rank that has yet to read why the launch has failed.
constexpr Duration linger_after_failure = 1s;

Duration next_pause(Duration pause) { return std::min<Duration>(pause * 3 / 2, 100ms); }

}  // namespace

StoreRendezvous::StoreRendezvous(Store& store, Applicant self, Timeout timeout)
    : store_(store),
      self_(std::move(self)),
      timeout_(timeout),
      prefix_(fmt::format("antiphon/{}/", self_.job_name)) {
  if (const auto first = claim(prefix_ + "first")) {
    if (const auto conflict = first->conflict_with(self_)) {
      fail(*conflict);
    }
  }
  if (const auto rival = claim(key_of(rank()))) {
    const Error duplicate = rival->duplicated_by(self_);
    fail({duplicate.code(), "launch",
          duplicate.reason() + "; each launch on a store needs a `job_name` of its own",
          duplicate.ranks()});
  }
}

StoreRendezvous::~StoreRendezvous() {
  try {
    if (rank() == 0) {
      wait_until_others_are_done();
    } else {
      store_.insert(done_key_of(rank()), "done");
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The outcome of the launch is known, and the store may end before it answers the last insert.
  }
}

void StoreRendezvous::wait_until_others_are_done() {
  const bool has_failed = std::uncaught_exceptions() > exceptions_at_start_;
  const TimePoint deadline =
      TimePoint::clock::now() + (has_failed ? linger_after_failure : linger_after_success);
  Duration pause = first_pause;
  for (int other = 1; other < size() && TimePoint::clock::now() < deadline;) {
    if (store_.get(done_key_of(other)) || (has_failed && !store_.get(key_of(other, 0)))) {
      ++other;
    } else {
      std::this_thread::sleep_for(std::exchange(pause, next_pause(pause)));
    }
  }
}

std::optional<Applicant> StoreRendezvous::claim(const std::string& key) {
  if (store_.insert(key, self_.encode())) {
    return std::nullopt;
  }
  return Applicant::decode(store_.get(key).value_or(""), self_.protocol);
}

std::string StoreRendezvous::key_of(int rank, int round) const {
  return fmt::format("{}{}/{}", prefix_, round, rank);
}

std::string StoreRendezvous::done_key_of(int rank) const {
  return fmt::format("{}done/{}", prefix_, rank);
}

std::vector<std::string> StoreRendezvous::all_gather(const std::string& own) {
  ++round_;
  const TimePoint deadline = timeout_.after(TimePoint::clock::now());
  const std::string list = fmt::format("{}{}/all", prefix_, round_);
  store_.insert(key_of(rank()), own);
  if (rank() != 0) {
    return unpack(await(list, deadline), static_cast<std::size_t>(size()));
  }
  Fields all;
  for (int other = 0; other < size(); ++other) {
    all.push_back(
        await(key_of(other), deadline));  // NOLINT(performance-inefficient-vector-operation)
  }
  store_.insert(list, pack(all));
  return all;
}

std::string StoreRendezvous::await(const std::string& key, TimePoint deadline) {
  for (Duration pause = first_pause;; pause = next_pause(pause)) {
    if (auto value = store_.get(key)) {
      return std::move(*value);
    }
    if (const auto failure = store_.get(prefix_ + "failure")) {
      throw unpack_error(*failure);
    }
    if (TimePoint::clock::now() >= deadline) {
      std::vector<int> absent;
      for (int other = 0; other < size(); ++other) {
        if (!store_.get(key_of(other))) {
          absent.push_back(other);
        }
      }
      fail(absence_of(absent.empty() ? std::vector{0} : absent, "the store", timeout_));
    }
    std::this_thread::sleep_for(pause);
  }
}

void StoreRendezvous::fail(const Error& error) {
  store_.insert(prefix_ + "failure", pack(error));
  throw Error(error);
}

}  // namespace antiphon
