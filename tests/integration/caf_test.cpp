#include <antiphon/caf.hpp>

#include "tests/support/check.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>

#include <future>

#if CAF_MAJOR_VERSION > 0
#include <caf/init_global_meta_objects.hpp>

CAF_BEGIN_TYPE_ID_BLOCK(host_program, first_custom_type_id)
CAF_ADD_TYPE_ID(host_program, (antiphon::SharedResult<int>))
CAF_END_TYPE_ID_BLOCK(host_program)
#endif

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Initialises CAF, as CAF_MAIN would.
caf::actor_system_config& prepared(caf::actor_system_config& config) {
#if CAF_MAJOR_VERSION > 0
  caf::init_global_meta_objects<caf::id_block::antiphon>();
  caf::init_global_meta_objects<caf::id_block::host_program>();
#endif
  return config;
}

/// CAF 0.17 follows a null pointer when it starts a function without arguments, which UBSan
/// reports.
struct Unused {};

/// A program's own actor system, on CAF's own scheduler. Its destructor waits for every actor.
struct HostSystem {
  auto spawn(auto function) { return system.spawn(function, Unused()); }

  caf::actor_system_config config;
  caf::actor_system system{prepared(config)};
};

/// Doubles every number that it is sent, until all senders have gone.
caf::behavior doubler(caf::event_based_actor* self, const Group& world, std::promise<int>* served) {
  const MessageStream requests = world.recv_stream(any_source);
  send_result(requests.next(), caf::actor(self));
  return {
      [=, count = std::make_shared<int>(0)](const SharedResult<std::optional<Message>>& next) {
        if (const std::optional<Message>& request = next->value()) {
          ++*count;
          static_cast<void>(world.send(2 * request->value<int>(), request->source()));
          send_result(requests.next(), caf::actor(self));
        } else {
          served->set_value(*count);
        }
      },
  };
}

BOOST_AUTO_TEST_SUITE(with_caf)

BOOST_AUTO_TEST_CASE(an_actor_that_only_awaits_results_lives_until_the_last) {
  HostSystem host;
  run_local(3, [&](const Group& world) {
    if (world.rank() == 0) {
      std::promise<int> served;
      host.system.spawn(doubler, world, &served);
      CHECK_EQ(served.get_future().get(), 100);
    }
    for (int number = 0; world.rank() > 0 && number < 50; ++number) {
      world.send(number, 0).get();
      CHECK_EQ(world.recv(0, 0).get().data, 2 * number);
    }
  });
}

BOOST_AUTO_TEST_CASE(labels_distinguish_results_and_failures_are_sent_too) {
  const Runtime runtime = Runtime::launch();
  std::promise<int> sum;
  std::promise<ErrorCode> code;
  HostSystem host;
  const caf::actor actor = host.spawn([&](Unused) {
    return caf::behavior{
        [&](const std::string& label, const SharedResult<int>& result) {
          label == "sum" ? sum.set_value(result->value()) : code.set_value(result->error().code());
        },
    };
  });
  send_result(runtime.world().broadcast(1, /*root=*/9), actor, std::string("bad root"));
  send_result(runtime.world().all_reduce(7), actor, std::string("sum"));
  CHECK_EQ(sum.get_future().get(), 7);
  CHECK(code.get_future().get() == ErrorCode::invalid_argument);
  CHECK_FAILS([&] { send_result(make_ready_future(), caf::actor()); }, invalid_argument, "null");
}

BOOST_AUTO_TEST_CASE(a_typed_actor_receives_results) {
#if CAF_MAJOR_VERSION == 0
  using Listener = caf::typed_actor<caf::reacts_to<SharedResult<void>>>;
#else
  using Listener = caf::typed_actor<caf::result<void>(SharedResult<void>)>;
#endif
  std::promise<bool> heard;
  HostSystem host;
  const Listener listener = host.spawn([&](Unused) -> Listener::behavior_type {
    return {[&](const SharedResult<void>& result) { heard.set_value(result->ok()); }};
  });
  send_result(make_ready_future(), listener);
  CHECK(heard.get_future().get());
}

BOOST_AUTO_TEST_CASE(an_actor_that_exits_cancels_its_futures_and_frees_its_system) {
  const Runtime runtime = Runtime::launch();
  Promise<void> never;
  Promise<ErrorCode> code;
  Future<ErrorCode> outcome = code.get_future();
  {
    HostSystem host;
    const caf::actor actor =
        host.spawn([](Unused) { return caf::behavior{[](const SharedResult<void>&) {}}; });
    send_result(
        runtime.world().recv_message(any_source).then_result([&](const Result<Message>& result) {
          code.set_value(result.error().code());
        }),
        actor);
    send_result(never.get_future(), actor);
    caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
  }
  CHECK(outcome.get() == ErrorCode::cancelled);
  CHECK(!never.set_value());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
