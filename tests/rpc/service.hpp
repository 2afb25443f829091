#pragma once

#include <antiphon/rpc.hpp>

#include "tests/support/check.hpp"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

/// Two tests with one body, which has a `Service& service`: on a listener, and on a group.
#define ON_LISTENER_AND_GROUP(name)                   \
  void name(::test::Service& service);                \
  BOOST_AUTO_TEST_CASE(name##_on_a_listener) {        \
    ::test::Service service(::test::Where::listener); \
    name(service);                                    \
  }                                                   \
  BOOST_AUTO_TEST_CASE(name##_on_a_group) {           \
    ::test::Service service(::test::Where::group);    \
    name(service);                                    \
  }                                                   \
  void name(::test::Service& service)

/// A call must fail with `code` and `outcome`, and with each further argument in its text.
#define CHECK_CALL_FAILS(call, code, outcome, ...)                                            \
  CHECK_ERROR(::test::check_outcome(::test::error_of(call), ::antiphon::CallOutcome::outcome, \
                                    {__FILE__, __LINE__}),                                    \
              code, __VA_ARGS__)
/// A call must fail with `outcome`, and with any code.
#define CHECK_OUTCOME(call, outcome)                                              \
  ::test::check_outcome(::test::error_of(call), ::antiphon::CallOutcome::outcome, \
                        {__FILE__, __LINE__})

/// Polls a condition that no future reports. Ends the test if it does not hold within `wait_limit`.
#define AWAIT(...) ::test::await_condition([&] { return __VA_ARGS__; }, #__VA_ARGS__)

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Turns a hang into a failure.
inline constexpr std::chrono::seconds wait_limit{60};

/// Counts of `int`s: one that is sent eagerly, and one that takes many chunks.
inline constexpr std::size_t few = 5;
inline constexpr std::size_t many = 700'001;

/// Returns its request's parts. `Service::serve` sets this handler.
inline constexpr rpc::Method echo{1};
/// For the handler of `HeldCalls`.
inline constexpr rpc::Method hold{2};
/// For a test's own handler.
inline constexpr rpc::Method custom{3};

inline constexpr const char* job_secret = "the job's secret";
inline constexpr const char* service_secret = "the service's secret";

bool becomes_true(const std::function<bool()>& condition);
void await_condition(const std::function<bool()>& condition, const char* text);
/// Returns `error`.
std::optional<Error> check_outcome(std::optional<Error> error, CallOutcome outcome, Location place);

/// The job's secret, and no socket beyond loopback.
RuntimeOptions service_runtime_options();
/// Launches a job whose ranks are runtimes of this process.
std::vector<Runtime> launch_ranks(int size, RuntimeOptions options);

/// Starts a server with the service's secret and the method `echo`.
rpc::Server serve_echo(const Listener& listener, rpc::ServerOptions options = {});
/// Connects with the service's secret.
rpc::Channel connect_to(const Runtime& runtime, const std::string& address,
                        rpc::ChannelOptions options = {});
/// Whether a call of `echo` with `count` numbers returns those numbers.
bool echoes(const rpc::Channel& channel, std::size_t count = few);

enum class Where : std::uint8_t { listener, group };

/// The runtimes of a server and of two clients, all driven by the test's thread. On a group, the
/// server is rank 0, and the clients are ranks 1 and 2.
class Service {
 public:
  explicit Service(Where where, const RuntimeOptions& options = service_runtime_options());

  [[nodiscard]] bool is_on_group() const noexcept { return !listener_; }
  [[nodiscard]] Listener& listener() { return listener_.value(); }
  [[nodiscard]] Runtime& server_runtime() { return runtimes_.front(); }
  [[nodiscard]] Runtime& client_runtime(std::size_t client = 0) { return runtimes_.at(client + 1); }

  /// Starts a server with the method `echo`.
  [[nodiscard]] rpc::Server serve(rpc::ServerOptions options = {});
  /// On a listener, the client's name is "client 0" or "client 1".
  [[nodiscard]] rpc::Channel connect(std::size_t client = 0);

 private:
  std::vector<Runtime> runtimes_;
  std::optional<Listener> listener_;
};

/// A call that its handler has taken, and that the test answers.
struct HeldCall {
  rpc::Request request;
  Promise<rpc::Reply> reply;

  [[nodiscard]] bool is_stopped() const { return request.stop_token().stop_requested(); }
};

/// Passes calls from their handler to the test's thread. Declare it before the server.
class HeldCalls {
 public:
  /// Sets the handler of `hold`.
  void attach(rpc::Server& server);
  /// Waits for the next call. Returns nothing if `is_over()` becomes true first.
  std::optional<HeldCall> take_unless(const std::function<bool()>& is_over);
  /// Waits for the next call.
  HeldCall take();
  /// How many calls have not been taken yet.
  [[nodiscard]] std::size_t size() const;

 private:
  mutable std::mutex mutex_;
  std::deque<HeldCall> calls_;
};

/// A list that handlers append to, and that the test reads.
template <class T>
class SharedList {
 public:
  void add(T value) {
    const std::scoped_lock lock(mutex_);
    values_.push_back(std::move(value));
  }
  [[nodiscard]] std::vector<T> get() const {
    const std::scoped_lock lock(mutex_);
    return values_;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<T> values_;
};

}  // namespace test
