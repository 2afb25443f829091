#include "runtime/system/thread.hpp"

#include <antiphon/error.hpp>

#include <pthread.h>

#include <csignal>
#include <memory>
#include <system_error>
#include <utility>

namespace antiphon {

std::thread start_thread(const char* name, std::function<void()> body) try {
  // The new thread inherits this thread's mask, so no signal can reach it even while it starts.
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&signals, fault);
  }
  sigset_t before{};
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  const auto set_mask = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(set_mask)> restore_mask(&before, set_mask);
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
} catch (const std::system_error& error) {
  throw Error(ErrorCode::resource_exhausted, "",
              "cannot start a thread: " + error.code().message());
}

}  // namespace antiphon
