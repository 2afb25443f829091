#include "runtime/system/thread.hpp"

#include <antiphon/error.hpp>

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

namespace antiphon {
namespace {

/// Blocks signals on the calling thread. A new thread inherits the mask, so no signal can reach it
/// even while it starts.
class SignalsBlocked {
 public:
  SignalsBlocked() noexcept {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) {
      sigdelset(&signals, fault);
    }
    pthread_sigmask(SIG_BLOCK, &signals, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) try {
  const SignalsBlocked blocked;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
} catch (const std::system_error& error) {
  throw Error(ErrorCode::resource_exhausted, "",
              "cannot start a thread: " + error.code().message());
}

}  // namespace antiphon
