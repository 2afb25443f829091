#pragma once

#include "actors/operation.hpp"
#include "actors/routing/router.hpp"
#include "runtime/loop/loop.hpp"

#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

namespace antiphon {

/// Before an overdue operation fails, asks the ranks that it needs what they are doing. It goes on
/// meanwhile, and may yet succeed.
class Inquests {
 public:
  /// Ends an operation that is still pending.
  using Conclude = std::function<void(const AnyOperation&, std::span<const Testimony>)>;

  Inquests(Router& router, Loop& loop, Conclude conclude)
      : router_(router), loop_(loop), conclude_(std::move(conclude)) {}

  void open(const AnyOperation& operation);
  void on_testimony(int peer, const Frame& frame);
  void on_alarm();

  /// Answers the inquiry in `frame`.
  static void testify(Port& port, const Frame& frame, const Testimony& testimony);

 private:
  struct Inquest {
    InquiryHead question;
    TimePoint due;
    std::vector<AnyOperation> operations;
    std::vector<Testimony> testimonies;  ///< By peer.
    std::size_t missing = 0;
  };

  [[nodiscard]] std::vector<Testimony> witnesses_of(const AnyOperation& operation) const;
  void close(std::uint64_t id);

  Router& router_;
  Loop& loop_;
  Conclude conclude_;
  std::uint64_t opened_ = 0;
  std::unordered_map<std::uint64_t, Inquest> inquests_;
  std::set<std::pair<TimePoint, std::uint64_t>> by_due_;
  /// The collectives that are queued behind one that is stuck share its inquest.
  std::unordered_map<Context, std::uint64_t> of_lane_;
};

}  // namespace antiphon
