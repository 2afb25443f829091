#pragma once

#include "actors/nccl/terms.hpp"
#include "actors/operation.hpp"
#include "actors/routing/job.hpp"
#include "transport/nccl/communicator.hpp"

#include <functional>

namespace antiphon {

class Launches;

constexpr bool is_departure(ErrorCode code) noexcept {
  return code == ErrorCode::shutdown || code == ErrorCode::peer_left ||
         code == ErrorCode::peer_lost || code == ErrorCode::excluded;
}

/// One operation's way through NCCL, as a job for the NCCL transport actor. It waits for its place
/// in the order of launches, flies, and lands.
///
/// A kernel whose peer has aborted can end with garbage. So a launch succeeds only once every
/// member has said that it landed before any abort of its own.
class Launch final : public Job {
 public:
  /// Called when its turn has come.
  using MakeCargo = std::function<std::unique_ptr<nccl::LaunchBuffers>()>;
  /// Of a failure.
  enum class Source : std::uint8_t {
    departure,  ///< A member has gone, or this rank is going.
    own_gpu,
    own_nccl,
    elsewhere,  ///< Another member has given it up, or another launch has had to be aborted.
  };

  Launch(Launches& launches, Router& router, Terms terms, std::shared_ptr<Operation> operation,
         MakeCargo make_cargo);

  [[nodiscard]] bool uses_nccl() const noexcept override { return true; }
  [[nodiscard]] const Terms& terms() const noexcept { return terms_; }
  [[nodiscard]] bool has_completed() const noexcept { return has_landed_; }
  /// Whether it will come to an end of its own, and must not be abandoned.
  [[nodiscard]] bool is_committed() const noexcept { return is_decided_ || error_; }
  [[nodiscard]] bool is_interrupted() const noexcept { return interruption_.has_value(); }
  /// Only if it `is_interrupted`.
  [[nodiscard]] const Error& interruption() const { return interruption_.value().second; }
  /// Only after a failure.
  [[nodiscard]] Source source() const noexcept;

  /// Opens it, and proposes a stamp. Until `decide`, it can be abandoned without harm.
  void begin(OnFinished on_finished);
  [[nodiscard]] std::uint64_t stamp() const noexcept { return stamp_; }
  void decide(std::uint64_t stamp);

  /// Fails it unless it ends soon. To stop it takes an abort, which fails all that share its
  /// communicator. Returns false if it has ended already, and is about to report.
  bool interrupt(const Error& error);
  /// Fails it now, here and on the other members.
  void fail(const Error& error, Tell whom = Tell::everybody);

  // For `Launches`.

  void on_alarm();
  void on_id(const nccl::UniqueId& id) { communicator_->set_id(id); }
  void on_done(int peer);
  void on_silence(int peer);

 private:
  Progress advance() override;
  void on_close() noexcept override;

  void fail_by_itself(Source source, const Error& error);
  void take_off();
  void read_bulletin();
  /// Goes on with the barrier among those that have landed. Returns whether it is over.
  bool confirm();
  void leave_order() noexcept;

  template <class Send>
  void tell(Tell whom, Send send);

  Launches& launches_;
  Terms terms_;
  const Members& members_;
  std::shared_ptr<Operation> operation_;
  MakeCargo make_cargo_;
  std::shared_ptr<nccl::Communicator> communicator_;
  std::shared_ptr<nccl::LaunchStatus> bulletin_;  ///< Null until it has taken off.
  std::uint64_t stamp_ = 0;
  bool is_decided_ = false;
  bool has_landed_ = false;
  std::size_t next_step_ = 0;
  std::vector<int> landed_peers_;  ///< Those whose word has not been used.
  std::optional<std::pair<TimePoint, Error>> interruption_;
  std::optional<Error> error_;
  Source source_ = Source::elsewhere;
};

}  // namespace antiphon
