#include "python/src/mailbox.hpp"

#include "python/src/bindings.hpp"

#include <sys/eventfd.h>

#include <mutex>
#include <utility>

namespace antiphon::python {
namespace {

struct Mailbox {
  std::mutex mutex;
  std::vector<std::function<void()>> calls;
  int bell = -1;
};

/// Never destroyed. A forked child gets a new one, since this one's lock may be held for good.
Mailbox* mailbox = nullptr;

void deliver() {
  std::unique_lock lock(mailbox->mutex);
  const auto calls = std::exchange(mailbox->calls, {});
  lock.unlock();
  for (const auto& call : calls) {
    try {
      call();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("a callback of Antiphon's");
    }
  }
}

}  // namespace

void post(std::function<void()> call) noexcept {
  const std::scoped_lock lock(mailbox->mutex);
  mailbox->calls.push_back(std::move(call));
  if (mailbox->calls.size() == 1) {
    eventfd_write(mailbox->bell, 1);
  }
}

void post_after(detail::State& state, std::function<void()> call) {
  struct Poster final : detail::Listener {
    void notify() noexcept override { post(std::move(call)); }
    std::function<void()> call;
  };
  const auto poster = std::make_shared<Poster>();
  poster->call = std::move(call);
  if (!state.subscribe(poster)) {
    poster->notify();
  }
}

void call_back(std::uint64_t token, const nb::tuple& arguments) {
  call_python("antiphon._dispatch", "call_back", token, arguments);
}

void bind_mailbox(nb::module_& module) {
  module.def("open_mailbox",
             [](int bell) { mailbox = new Mailbox{.mutex = {}, .calls = {}, .bell = bell}; });
  module.def("deliver", deliver);
}

}  // namespace antiphon::python
