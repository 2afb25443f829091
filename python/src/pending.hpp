#pragma once

#include "python/src/queue.hpp"

namespace antiphon::python {

/// Python's handle of a request. If it is dropped, the request's arrays outlive it.
class Pending {
 public:
  /// For an operation that has started. `Convert` turns the value into a Python object.
  template <class T, class Convert = std::identity>
  Pending(const Future<T>& future, Loans loans = {}, Convert /*convert*/ = {})
      : Pending(detail::Access::state(future), take_value<T, Convert>, std::move(loans)) {}
  /// `is_batch` says that it is a `batch_send_recv` with receives.
  Pending(std::shared_ptr<Request> request, std::shared_ptr<Queue> queue, bool is_batch) noexcept
      : request_(std::move(request)), queue_(std::move(queue)), is_batch_(is_batch) {}
  Pending(Pending&&) noexcept = default;
  Pending& operator=(Pending&&) = delete;
  ~Pending();

  /// Whether it has completed, for the package's own use.
  [[nodiscard]] bool poll();
  /// The same for the program, which may use a receive's message once this has returned true.
  [[nodiscard]] bool done();
  /// Returns whether it has completed in time.
  [[nodiscard]] bool wait(nb::handle timeout);

  // Once it has completed.

  /// The value, or else it throws.
  [[nodiscard]] nb::object value();
  [[nodiscard]] bool has_failed() const noexcept;
  /// Whether it has consumed a message.
  [[nodiscard]] bool has_message() const noexcept { return is_receive() && !has_failed(); }
  /// Says that its failure, now or later, needs no warning.
  void dismiss_failure() noexcept { is_failure_seen_ = true; }
  /// Warns of a failure that nobody has seen, once.
  void report_unseen_failure();

  /// A receive then fails, and its message can be received again, unless the program has it.
  void cancel();
  /// Cancels a receive and waits for that. Does nothing to other operations.
  void abandon_receive() noexcept;
  /// Has the Python side's callback `token` called when it has completed.
  void notify(std::uint64_t token) const;
  /// Nothing unless it is an operation on a GPU that started at its call.
  [[nodiscard]] std::optional<Pending> order(std::uintptr_t stream) const;

 private:
  Pending(std::shared_ptr<detail::State> state, Take take, Loans loans);

  /// The state that becomes ready when the request has completed.
  [[nodiscard]] detail::State& completion() const noexcept;
  [[nodiscard]] bool is_receive() const noexcept;

  std::shared_ptr<Request> request_;
  std::shared_ptr<Queue> queue_;  ///< Later calls on the same key must find this request in it.
  nb::object value_;
  bool is_batch_ = false;
  bool is_taking_ = false;
  bool is_seen_ = false;  ///< The program knows that it has completed.
  bool is_failure_seen_ = false;
  bool has_wait_failed_ = false;  ///< A wait has timed out, or was interrupted.
};

}  // namespace antiphon::python
