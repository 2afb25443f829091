#include "buffers.hpp"
#include "operations.hpp"

#include <algorithm>
#include <array>
#include <functional>

namespace bench {
namespace {

/// Ranks 0 and 1, 2 and 3, and so on, play ping-pong with the buffer. A rank without a partner does
/// nothing.
template <class Send, class Receive>
void ping_pong(const Call& call, Send send, Receive receive) {
  const int partner = call.rank ^ 1;
  if (partner < call.rank) {
    receive(partner);
    send(partner);
  } else if (partner < call.size) {
    send(partner);
    receive(partner);
  }
}

template <class Receive>
void round_trip(const Call& call, const antiphon::Group& world, Receive receive) {
  ping_pong(call, [&](int to) { world.send(call.output, to).get(); }, receive);
}

/// `source_for(partner)` says from whom to receive.
template <class SourceFor>
void mpi_round_trip(const Call& call, SourceFor source_for) {
  ping_pong(
      call, [&](int to) { MPI_Send(call.out(), call.count, call.mpi_type, to, 0, MPI_COMM_WORLD); },
      [&](int from) {
        MPI_Recv(call.out(), call.count, call.mpi_type, source_for(from), 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
      });
}

int mpi_probe(int from) {
  MPI_Probe(from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return from;
}

int lower_ranks_input(const Call& call, int block, std::size_t position) {
  return input_value(call.rank & ~1, block, position);
}

/// In each pair of ranks, the higher sends `call.messages` messages, and the lower serves them.
template <class Send, class Serve>
void client_and_server(const Call& call, Send send, Serve serve) {
  const int partner = call.rank ^ 1;
  for (int sent = 0; partner < call.rank && sent < call.messages; ++sent) {
    send(partner);
  }
  if (call.rank < partner && partner < call.size) {
    serve();
  }
}

template <class Serve>
void serve_client(const Call& call, const antiphon::Group& world, Serve serve) {
  client_and_server(call, [&](int to) { world.send(call.output, to).get(); }, serve);
}

void copy_to_output(const Call& call, const antiphon::Message& message) {
  std::copy_n(static_cast<const char*>(message.parts().front().data()), call.output.size_bytes(),
              static_cast<char*>(call.out()));
}

void serve_by_receives(const Call& call, const antiphon::Group& world) {
  serve_client(call, world, [&] {
    for (int served = 0; served < call.messages; ++served) {
      world.recv_any_source(call.output).get();
    }
  });
}

/// A handler reads its message in place. The last message is copied, for the check.
void serve_by_for_each(const Call& call, const antiphon::Group& world) {
  serve_client(call, world, [&] {
    const antiphon::MessageStream stream = world.recv_stream(antiphon::any_source);
    int left = call.messages;
    const auto handle = [&](const antiphon::Message& message) {
      if (--left == 0) {
        copy_to_output(call, message);
        stream.stop();
      }
    };
    stream.for_each(handle).get();
  });
}

void serve_by_mpi(const Call& call) {
  client_and_server(
      call, [&](int to) { MPI_Send(call.out(), call.count, call.mpi_type, to, 0, MPI_COMM_WORLD); },
      [&] {
        for (int served = 0; served < call.messages; ++served) {
          MPI_Recv(call.out(), call.count, call.mpi_type, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                   MPI_STATUS_IGNORE);
        }
      });
}

int clients_input(const Call& call, int block, std::size_t position) {
  return input_value(std::min(call.rank | 1, call.size - 1), block, position);
}

int next_of(const Call& call) { return (call.rank + 1) % call.size; }
int previous_of(const Call& call) { return (call.rank + call.size - 1) % call.size; }

}  // namespace

std::span<const Operation> messages() {
  using antiphon::Group;
  static constexpr auto all = std::to_array<Operation>({
      {.name = "send_recv",
       .buffers = Buffers::in_place,
       .is_round_trip = true,
       .expected = lower_ranks_input,
       .antiphon =
           [](const Call& call, const Group& world) {
             round_trip(call, world, [&](int from) { world.recv(call.output, from).get(); });
           },
       .mpi_blocking = [](const Call& call) { mpi_round_trip(call, std::identity()); },
       .mpi_nonblocking =
           [](const Call& call) {
             const auto with = [&call](auto start) {
               return [&call, start](int peer) {
                 start_and_wait(start, call.out(), call.count, call.mpi_type, peer, 0,
                                MPI_COMM_WORLD);
               };
             };
             ping_pong(call, with(MPI_Isend), with(MPI_Irecv));
           }},
      {.name = "recv_any_source",
       .buffers = Buffers::in_place,
       .is_round_trip = true,
       .expected = lower_ranks_input,
       .antiphon =
           [](const Call& call, const Group& world) {
             round_trip(call, world, [&](int) { world.recv_any_source(call.output).get(); });
           },
       .mpi_blocking =
           [](const Call& call) { mpi_round_trip(call, [](int) { return MPI_ANY_SOURCE; }); }},
      {.name = "probe",
       .buffers = Buffers::in_place,
       .is_round_trip = true,
       .expected = lower_ranks_input,
       .antiphon =
           [](const Call& call, const Group& world) {
             round_trip(call, world, [&](int from) {
               world.recv(call.output, world.probe(from).get().source).get();
             });
           },
       .mpi_blocking = [](const Call& call) { mpi_round_trip(call, mpi_probe); }},
      {.name = "recv_message",
       .buffers = Buffers::in_place,
       .is_round_trip = true,
       .expected = lower_ranks_input,
       .antiphon =
           [](const Call& call, const Group& world) {
             round_trip(call, world,
                        [&](int from) { copy_to_output(call, world.recv_message(from).get()); });
           },
       .mpi_blocking = [](const Call& call) { mpi_round_trip(call, mpi_probe); }},
      {.name = "server_recv",
       .buffers = Buffers::in_place,
       .is_server = true,
       .expected = clients_input,
       .antiphon = serve_by_receives,
       .mpi_blocking = serve_by_mpi},
      {.name = "server_stream",
       .buffers = Buffers::in_place,
       .is_server = true,
       .expected = clients_input,
       .antiphon = serve_by_for_each,
       .mpi_blocking = serve_by_mpi},
      {.name = "batch_send_recv",
       .buffers = Buffers::apart,
       .expected = [](const Call& call, int,
                      std::size_t at) { return input_value(previous_of(call), 0, at); },
       .antiphon =
           [](const Call& call, const Group& world) {
             world
                 .batch_send_recv(antiphon::Batch()
                                      .send(call.input, next_of(call))
                                      .recv(call.output, previous_of(call)))
                 .get();
           },
       .mpi_blocking =
           [](const Call& call) {
             MPI_Sendrecv(call.in(), call.count, call.mpi_type, next_of(call), 0, call.out(),
                          call.count, call.mpi_type, previous_of(call), 0, MPI_COMM_WORLD,
                          MPI_STATUS_IGNORE);
           }},
  });
  return all;
}

}  // namespace bench
