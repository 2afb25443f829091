#include "python/src/request.hpp"

#include "python/src/mailbox.hpp"

namespace antiphon::python {
namespace {

/// Never destroyed, since that would need the GIL.
std::vector<std::shared_ptr<Request>>& watched_requests() {
  static auto& requests = *new std::vector<std::shared_ptr<Request>>;
  return requests;
}

}  // namespace

std::shared_ptr<detail::Host> host_of(const Group& group) {
  return detail::Access::state(group.send(ConstBuffer(), no_rank))->host();
}

bool Request::finish() noexcept {
  if (is_finished || !state || !state->ready()) {
    return is_finished;
  }
  is_finished = true;
  gives_message_back = gives_message_back && state->give_back(nullptr);
  if (!state->exception() && !gives_message_back) {
    loans.copy_back();
  }
  if (completion) {
    completion->settle(nullptr);
  }
  return true;
}

void Request::fail(const Error& error) {
  const auto failed = std::make_shared<detail::ValueState<void>>(completion->host());
  failed->settle(std::make_exception_ptr(error));
  state = failed;
  take = take_value<void>;
  finish();
}

void watch(const std::shared_ptr<Request>& request) {
  if (!request->is_finished && !std::exchange(request->is_watched, true)) {
    watched_requests().push_back(request);
    post_after(*request->state, [] {});
  }
}

bool has_watched_requests() noexcept { return !watched_requests().empty(); }

void finish_watched_requests() noexcept {
  // Each `Pending` releases its own arrays, so to destroy a request here runs no Python code.
  std::erase_if(watched_requests(), [](const auto& request) { return request->finish(); });
}

}  // namespace antiphon::python
