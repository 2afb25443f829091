// Runs three simulated ranks through every kind of operation, or through calls to each other's
// servers, and lets the input garble the frames between them. Results may then be wrong, but
// nothing may crash, and every future must complete.

#include "actors/protocol/frames.hpp"

#include <antiphon/antiphon.hpp>
#include <antiphon/rpc.hpp>

#include "tests/simulation/simulation.hpp"

#include <cstdlib>
#include <deque>
#include <stdexcept>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;

/// What is done to one frame.
struct Edit {
  enum Kind : std::uint8_t {
    set_head,
    set_body,
    resize_head,
    resize_body,
    repeat,
    drop,
    set_kind,  ///< Among others, makes a `call_cancelled` or a `call_ended` of any frame.
    set_tail,  ///< Overwrites the body's end, such as a `RequestHeader`, with the next input.
    kinds
  };

  std::uint8_t frame;  ///< Counts the frames since the last edit.
  std::uint8_t kind;
  std::uint8_t place;
  std::uint8_t value;

  void apply(std::vector<std::byte>& header, std::vector<std::byte>& body, int& copies,
             Bytes& input) const {
    const auto set = [this](std::vector<std::byte>& bytes) {
      if (!bytes.empty()) {
        bytes[place % bytes.size()] = std::byte{value};
      }
    };
    switch (kind % kinds) {
      case set_head: return set(header);
      case set_body: return set(body);
      case resize_head: return header.resize(place % max_header_bytes, std::byte{value});
      case resize_body: return body.resize(place, std::byte{value});
      case set_kind:
        header.resize(std::max(header.size(), sizeof(ControlHeader)));
        header.front() = std::byte{value} & std::byte{63};
        return;
      case set_tail: {
        const Bytes tail =
            take_bytes(input, std::min({input.size(), body.size(), std::size_t{place}}));
        return copy_bytes(body.data() + (body.size() - tail.size()), tail);
      }
      default: copies = kind % kinds == repeat ? copies + 1 : 0;
    }
  }
};

using States = std::vector<std::shared_ptr<detail::State>>;

void start_everything(Simulation& simulation, int rank, States& states) {
  const Group world = simulation.world(rank);
  const auto track = [&](const auto& future) { states.push_back(detail::Access::state(future)); };
  const auto ints = [&](std::size_t count, bool shared = false) {
    return Buffer(simulation.memory(rank, count * sizeof(int), shared).data(), count,
                  DataType::i32);
  };
  const int next = (rank + 1) % 3;
  const int previous = (rank + 2) % 3;
  track(world.all_reduce(ints(2)));
  track(world.keyed(1).all_reduce(ints(40, true)));
  track(world.keyed(2).all_to_all({ints(30), {10, 10, 10}}, {ints(30), {10, 10, 10}}));
  track(world.keyed(3).broadcast(ints(1), rank));
  track(world.keyed(4 + static_cast<std::uint64_t>(rank / 2)).barrier());
  track(world.keyed(6).split(rank / 2));
  track(world.keyed(7).recv(ints(1), previous));
  for (int tag = 0; tag < 5; ++tag) {
    track(world.send(ints(tag % 2 == 0 ? 2 : 40, tag == 1), next, Tag{tag}));
  }
  track(world.recv(ints(2), previous, Tag{4}));
  track(world.recv_message(previous, Tag{1}));
  track(world.recv(ints(40), previous, Tag{3}));
  track(world.discard(previous, any_tag));
  track(world.agree(rank > 0));
  track(world.regroup());
  if (rank == 0) {
    world.keyed(7).abort("enough");
  }
}

/// Starts a server, and calls that end in every way. `unanswered` keeps handlers' futures pending.
rpc::Server start_calls(Simulation& simulation, int rank, States& states,
                        std::deque<Promise<rpc::Reply>>& unanswered) {
  constexpr rpc::Method echo{0};
  constexpr rpc::Method fail{1};
  constexpr rpc::Method hold{2};
  const Group world = simulation.world(rank);
  const auto track = [&](const auto& future) { states.push_back(detail::Access::state(future)); };
  const auto ints = [&](std::size_t count) {
    return Buffer(simulation.memory(rank, count * sizeof(int), rank == 0).data(), count,
                  DataType::i32);
  };
  rpc::Server server = world.serve({.max_in_flight_per_client = 2, .max_request_bytes = 200});
  server.on(echo, [](rpc::Request request) { return rpc::Reply(std::move(request.message())); });
  server.on(fail, [](const rpc::Request&) { throw std::runtime_error("fails"); });
  server.on(hold, [&](const rpc::Request&) { return unanswered.emplace_back().get_future(); });
  track(server.ended());

  const rpc::Channel channel = world.channel((rank + 1) % 3);
  track(channel.call(hold, {}, {.timeout = 100ms}));
  track(channel.call(echo));
  track(channel.call(echo, parts(ints(1), ints(40))));
  track(channel.call_into(ints(2), echo, parts(ints(2))));
  track(channel.call_into(ints(40), echo, parts(ints(40))));
  track(channel.call_into(ints(1), echo, parts(ints(40))));
  track(channel.call(fail));
  track(channel.call(rpc::Method{3}));
  track(channel.call(echo, parts(ints(60))));
  const Future<Message> cancelled = channel.call(hold);
  track(cancelled);
  simulation.run_steps(20);
  cancelled.cancel();
  return server;
}

void run_garbled(Bytes input) {
  const auto seed = take<std::uint8_t>(input);
  Cluster cluster = Cluster::from_seed(seed, 3);
  cluster.settings.timeout = 1s;
  cluster.settings.max_message_bytes = mebibyte;
  Simulation simulation(seed, 3, cluster);

  std::size_t passed = 0;
  simulation.network().rewrite_frame = [&](const Frame& frame) {
    std::vector header(frame.header.begin(), frame.header.end());
    std::vector body(frame.body.begin(), frame.body.end());
    int copies = 1;
    while (input.size() >= sizeof(Edit) && passed == static_cast<std::size_t>(input.front())) {
      take<Edit>(input).apply(header, body, copies, input);
      passed = 0;
    }
    ++passed;
    std::vector<StoredFrame> arriving;
    for (; copies > 0; --copies) {
      arriving.emplace_back(Frame{header, body});
    }
    return arriving;
  };
  States states;
  std::deque<Promise<rpc::Reply>> unanswered;
  std::vector<rpc::Server> servers;
  for (int rank = 0; rank < 3; ++rank) {
    if (seed < 128) {
      start_everything(simulation, rank, states);
    } else {
      servers.push_back(start_calls(simulation, rank, states, unanswered));
    }
  }
  simulation.run_for(1500ms);
  for (rpc::Server& server : servers) {
    states.push_back(detail::Access::state(server.drain(100ms)));
  }
  simulation.run_for(1500ms);
  simulation.network().rewrite_frame = nullptr;
  if (!std::ranges::all_of(states, &detail::State::ready)) {
    std::abort();
  }
}

}  // namespace
}  // namespace test

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size > 0) {
    test::run_garbled(std::as_bytes(std::span(data, size)));
  }
  return 0;
}
