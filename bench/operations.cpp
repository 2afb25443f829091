#include "operations.hpp"

#include "workspace.hpp"

#include <array>

namespace bench {
namespace {

using antiphon::Group;

int count_of(const Call& call) { return static_cast<int>(call.data.count()); }

template <class Start>
void start_and_wait(Start start) {
  MPI_Request request = MPI_REQUEST_NULL;
  start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
}

/// Ranks 0 and 1, 2 and 3, and so on, send the buffer there and back. An odd one out rests.
template <class Send, class Receive>
void there_and_back(const Call& call, Send send, Receive receive) {
  const int partner = call.rank ^ 1;
  if (partner < call.rank) {
    receive(partner);
    send(partner);
  } else if (partner < call.size) {
    send(partner);
    receive(partner);
  }
}

constexpr Operation all_reduce{
    .name = "all_reduce",
    .has_data = true,
    .is_round_trip = false,
    .bytes_factor = 1,
    .bus_factor = [](int size) { return 2.0 * (size - 1) / size; },
    .expected =
        [](int /*rank*/, int size, std::size_t position) {
          int sum = 0;
          for (int rank = 0; rank < size; ++rank) {
            sum += input_value(rank, position);
          }
          return sum;
        },
    .antiphon = [](const Call& call, const Group& world) { world.all_reduce(call.data).get(); },
    .mpi_blocking =
        [](const Call& call) {
          MPI_Allreduce(MPI_IN_PLACE, call.data.data(), count_of(call), call.mpi_type, MPI_SUM,
                        MPI_COMM_WORLD);
        },
    .mpi_nonblocking =
        [](const Call& call) {
          start_and_wait([&](MPI_Request* request) {
            MPI_Iallreduce(MPI_IN_PLACE, call.data.data(), count_of(call), call.mpi_type, MPI_SUM,
                           MPI_COMM_WORLD, request);
          });
        },
};

constexpr Operation broadcast{
    .name = "broadcast",
    .has_data = true,
    .is_round_trip = false,
    .bytes_factor = 1,
    .bus_factor = [](int /*size*/) { return 1.0; },
    .expected = [](int /*rank*/, int /*size*/,
                   std::size_t position) { return input_value(0, position); },
    .antiphon = [](const Call& call, const Group& world) { world.broadcast(call.data, 0).get(); },
    .mpi_blocking =
        [](const Call& call) {
          MPI_Bcast(call.data.data(), count_of(call), call.mpi_type, 0, MPI_COMM_WORLD);
        },
    .mpi_nonblocking =
        [](const Call& call) {
          start_and_wait([&](MPI_Request* request) {
            MPI_Ibcast(call.data.data(), count_of(call), call.mpi_type, 0, MPI_COMM_WORLD, request);
          });
        },
};

constexpr Operation barrier{
    .name = "barrier",
    .has_data = false,
    .is_round_trip = false,
    .bytes_factor = 0,
    .bus_factor = [](int /*size*/) { return 0.0; },
    .expected = [](int rank, int /*size*/,
                   std::size_t position) { return input_value(rank, position); },
    .antiphon = [](const Call& /*call*/, const Group& world) { world.barrier().get(); },
    .mpi_blocking = [](const Call& /*call*/) { MPI_Barrier(MPI_COMM_WORLD); },
    .mpi_nonblocking =
        [](const Call& /*call*/) {
          start_and_wait([](MPI_Request* request) { MPI_Ibarrier(MPI_COMM_WORLD, request); });
        },
};

constexpr Operation send_recv{
    .name = "send_recv",
    .has_data = true,
    .is_round_trip = true,
    .bytes_factor = 2,
    .bus_factor = [](int /*size*/) { return 1.0; },
    .expected = [](int rank, int /*size*/,
                   std::size_t position) { return input_value(rank & ~1, position); },
    .antiphon =
        [](const Call& call, const Group& world) {
          there_and_back(
              call, [&](int to) { world.send(call.data, to).get(); },
              [&](int from) { world.recv(call.data, from).get(); });
        },
    .mpi_blocking =
        [](const Call& call) {
          void* data = call.data.data();
          there_and_back(
              call,
              [&](int to) { MPI_Send(data, count_of(call), call.mpi_type, to, 0, MPI_COMM_WORLD); },
              [&](int from) {
                MPI_Recv(data, count_of(call), call.mpi_type, from, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
              });
        },
    .mpi_nonblocking =
        [](const Call& call) {
          const auto with = [&call](auto start) {
            return [&call, start](int peer) {
              start_and_wait([&](MPI_Request* request) {
                start(call.data.data(), count_of(call), call.mpi_type, peer, 0, MPI_COMM_WORLD,
                      request);
              });
            };
          };
          there_and_back(call, with(MPI_Isend), with(MPI_Irecv));
        },
};

}  // namespace

std::span<const Operation> operations() {
  static constexpr std::array all{all_reduce, broadcast, barrier, send_recv};
  return all;
}

}  // namespace bench
