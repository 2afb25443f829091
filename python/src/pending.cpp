#include "python/src/pending.hpp"

#include <antiphon/cuda.hpp>

#include "python/src/mailbox.hpp"
#include "python/src/numbers.hpp"

#include <bit>
#include <thread>

namespace antiphon::python {
namespace {

/// The library logs a failed future that is dropped unread, so this makes one and drops it.
void log_as_unhandled(std::exception_ptr failure, std::shared_ptr<detail::Host> host) {
  detail::State(std::move(host)).settle(std::move(failure));
}

}  // namespace

Pending::Pending(std::shared_ptr<detail::State> state, Take take, Loans loans)
    : request_(std::make_shared<Request>()) {
  request_->state = std::move(state);
  request_->take = take;
  request_->loans = std::move(loans);
}

// With no memory, to terminate is safer than to free arrays that are being written.
Pending::~Pending() {  // NOLINT(bugprone-exception-escape)
  if (!request_) {
    return;
  }
  // Nobody can get the message any more, unless it goes into an array that is still expected.
  if (std::exchange(has_wait_failed_, false) || (!is_batch_ && request_->loans.empty())) {
    abandon_receive();
  }
  if (request_->finish()) {
    report_unseen_failure();
    request_->loans.release();
  } else {
    // A plain pointer, since only a thread with the GIL may destroy it.
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new)
    auto* const orphan = new Pending(std::move(*this));
    post_after(orphan->completion(), [orphan] { delete orphan; });
  }
}

detail::State& Pending::completion() const noexcept {
  return request_->completion ? *request_->completion : *request_->state;
}

bool Pending::is_receive() const noexcept {
  return is_batch_ || (request_->state && request_->state->is_receive());
}

bool Pending::poll() {
  const bool is_ready = (request_->state ? *request_->state : completion()).poll();
  Queue::advance_all();
  if (!is_ready) {
    return false;
  }
  request_->finish();
  // To give a message back, the library reads it from the receive's array.
  if (is_seen_ || !has_message()) {
    request_->loans.release();
  }
  return true;
}

bool Pending::done() {
  if (!poll()) {
    return false;
  }
  is_seen_ = true;
  request_->loans.release();
  return true;
}

bool Pending::wait(nb::handle timeout) {
  const Timeout limit = timeout_of(timeout).value_or(no_timeout);
  detail::State& state = completion();
  if (!state.ready()) {
    has_wait_failed_ = true;  // It matters only if the program never sees the completion.
    wait_attentively(limit.after(TimePoint::clock::now()),
                     [&](TimePoint until) { return state.wait_until(until); });
  }
  return poll();
}

nb::object Pending::value() {
  is_seen_ = is_failure_seen_ = true;
  request_->loans.release();
  if (request_->gives_message_back) {
    throw Error(ErrorCode::cancelled, "recv",
                "was cancelled, and its message can be received again");
  }
  // A conversion can run Python, and so let another thread in.
  while (is_taking_) {
    const WithoutGil released;
    std::this_thread::yield();
  }
  if (!value_.is_valid()) {
    const auto end = [](Pending* self) { self->is_taking_ = false; };
    const std::unique_ptr<Pending, decltype(end)> taking(this);
    is_taking_ = true;
    value_ = outlasting_python([this] { return request_->take(*request_->state); });
  }
  return value_;
}

bool Pending::has_failed() const noexcept {
  return request_->is_finished && (request_->gives_message_back || request_->state->exception());
}

void Pending::report_unseen_failure() {
  if (request_->finish() && request_->state->exception() &&
      !std::exchange(is_failure_seen_, true)) {
    log_as_unhandled(request_->state->exception(), completion().host());
  }
}

void Pending::cancel() {
  Request& request = *request_;
  if (!request.state) {
    request.fail(Error(ErrorCode::cancelled, request.name, "was cancelled before it began"));
    Queue::advance_all();
    return;
  }
  request.state->cancel();
  if (request.state->is_receive() && !is_seen_ && !request.gives_message_back) {
    request.gives_message_back = true;
    request.is_finished = false;
    if (!request.finish()) {
      watch(request_);
    }
  }
}

void Pending::abandon_receive() noexcept {
  // Without this wait, the next receive could get a later message before this one is given back.
  constexpr std::chrono::seconds longest_wait{1};
  if (!is_receive() || is_seen_) {
    return;
  }
  try {
    cancel();
    if (detail::State& state = completion(); !state.ready()) {
      const WithoutGil released;
      state.wait_until(TimePoint::clock::now() + longest_wait);
    }
    request_->finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as in a forked child
  }
}

void Pending::notify(std::uint64_t token) const {
  post_after(completion(), [token] { call_back(token, nb::tuple()); });
}

std::optional<Pending> Pending::order(std::uintptr_t stream) const {
  if (request_->completion || request_->state->gpu_call() == nullptr) {
    return std::nullopt;
  }
  Pending ordered = detail::order_after({std::bit_cast<void*>(stream)}, request_->state);
  ordered.dismiss_failure();  // The operation itself warns.
  return ordered;
}

void bind_pending(nb::module_& module) {
  nb::class_<Pending>(module, "Pending")
      .def("poll", &Pending::poll)
      .def("done", &Pending::done)
      .def("wait", &Pending::wait, nb::arg().none())
      .def("value", &Pending::value)
      .def("has_failed", &Pending::has_failed)
      .def("has_message", &Pending::has_message)
      .def("dismiss_failure", &Pending::dismiss_failure)
      .def("report_unseen_failure", &Pending::report_unseen_failure)
      .def("cancel", &Pending::cancel)
      .def("abandon_receive", &Pending::abandon_receive)
      .def("notify", &Pending::notify)
      .def("order", &Pending::order);
  module.def("log_as_unhandled", [](std::string reason) {
    log_as_unhandled(std::make_exception_ptr(Error(ErrorCode::exception, "", std::move(reason))),
                     nullptr);
  });
  module.def("advance", []() -> Seconds {
    const TimePoint deadline = Queue::advance_all();
    const std::chrono::duration<double> left = deadline - TimePoint::clock::now();
    return deadline == TimePoint::max() ? Seconds() : std::max(left.count(), 0.0);
  });
}

}  // namespace antiphon::python
