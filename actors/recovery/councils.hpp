#pragma once

#include "actors/ledger.hpp"
#include "actors/recovery/council.hpp"

#include <deque>
#include <memory>
#include <unordered_map>

namespace antiphon {

/// The calls of `shrink`. Each group or key has one council after another, and a call belongs to
/// the first whose decision no call has had yet. So one that fails can simply be made again.
class Councils {
 public:
  using Call = std::shared_ptr<ShrinkOperation>;

  Councils(Router& router, Ledger& ledger, Lookout& lookout) noexcept
      : router_(router), ledger_(ledger), lookout_(lookout) {}

  void post(const Call& call);
  void interrupt(ShrinkOperation& call, const Interruption& why);
  void on_frame(int peer, const Frame& frame);
  [[nodiscard]] bool is_attended(Context council) const;

  /// A council may itself be the cause, so it is told only by the next `review`.
  void note_departure() noexcept { stale_ = !sessions_.empty(); }
  void review() {
    if (stale_) {
      review_all();
    }
  }

  /// Fails the calls, and takes no further part.
  void close(const Error& error);

 private:
  struct Session {
    Council council;
    std::deque<Call> calls{};  // NOLINT(readability-redundant-member-init)
  };

  Session& session(Context id);
  void advance(Session& session);
  void hand_over(const std::vector<int>& members, const Call& shrink);
  void review_all();

  Router& router_;
  Ledger& ledger_;
  Lookout& lookout_;
  /// A decided one stays until its successor is decided, for members that have yet to hear.
  std::unordered_map<Context, Session> sessions_;
  std::unordered_map<Context, std::uint64_t> times_shrunk_;  ///< An entry stays for good.
  bool stale_ = false;
  bool closed_ = false;
};

}  // namespace antiphon
