#include "bench/cuda/operations.hpp"

#include "bench/buffers.hpp"

#include <array>

namespace bench::cuda {
namespace {

using antiphon::Future;
using antiphon::Group;
using nccl::Op;

int sum_of_all(const Call& call, int block, std::size_t position) {
  int sum = 0;
  for (int rank = 0; rank < call.size; ++rank) {
    sum += small_value(rank, block, position);
  }
  return sum;
}

/// Sends a block of the input to one rank, and receives one of the output from another.
void exchange(const Call& call, const PlainNccl& plain, int block, int to, int from) {
  const std::size_t offset =
      static_cast<std::size_t>(block) * call.count * call.input.type().size();
  plain.call(&PlainNccl::send, call.input.stream(),
             static_cast<std::byte*>(call.input.data()) + offset, call.count, call.type, to);
  plain.call(&PlainNccl::receive, call.input.stream(),
             static_cast<std::byte*>(call.output.data()) + offset, call.count, call.type, from);
}

}  // namespace

int small_value(int rank, int block, std::size_t position) {
  return input_value(rank, block, position) % 4;
}

std::span<const Operation> operations() {
  static constexpr auto all = std::to_array<Operation>({
      {"all_reduce", false, false, sum_of_all,
       [](const Call& call, const Group& world) {
         return world.all_reduce(call.output, call.input);
       },
       [](const Call& call, const PlainNccl& plain) {
         plain.call(&PlainNccl::all_reduce, call.input.stream(), call.input.data(),
                    call.output.data(), call.count, call.type, Op::sum);
       }},
      {"reduce", false, false,
       [](const Call& call, int, std::size_t at) {
         return call.rank == 0 ? sum_of_all(call, 0, at) : Operation::unspecified;
       },
       [](const Call& call, const Group& world) {
         return world.reduce(call.output, call.input, 0);
       },
       [](const Call& call, const PlainNccl& plain) {
         plain.call(&PlainNccl::reduce, call.input.stream(), call.input.data(), call.output.data(),
                    call.count, call.type, Op::sum, 0);
       }},
      {"reduce_scatter", false, true,
       [](const Call& call, int, std::size_t at) { return sum_of_all(call, call.rank, at); },
       [](const Call& call, const Group& world) {
         return world.reduce_scatter(call.output, call.input);
       },
       [](const Call& call, const PlainNccl& plain) {
         plain.call(&PlainNccl::reduce_scatter, call.input.stream(), call.input.data(),
                    call.output.data(), call.count, call.type, Op::sum);
       }},
      {"broadcast", false, false,
       [](const Call& call, int, std::size_t at) {
         return call.rank == 0 ? Operation::unspecified : small_value(0, 0, at);
       },
       [](const Call& call, const Group& world) {
         return world.broadcast(call.rank == 0 ? call.input : call.output, 0);
       },
       [](const Call& call, const PlainNccl& plain) {
         void* const data = (call.rank == 0 ? call.input : call.output).data();
         plain.call(&PlainNccl::broadcast, call.input.stream(), data, data, call.count, call.type,
                    0);
       }},
      {"all_gather", true, false,
       [](const Call&, int block, std::size_t at) { return small_value(block, 0, at); },
       [](const Call& call, const Group& world) {
         return world.all_gather(call.output, call.input);
       },
       [](const Call& call, const PlainNccl& plain) {
         plain.call(&PlainNccl::all_gather, call.input.stream(), call.input.data(),
                    call.output.data(), call.count, call.type);
       }},
      {"all_to_all", true, true,
       [](const Call& call, int block, std::size_t at) {
         return small_value(block, call.rank, at);
       },
       [](const Call& call, const Group& world) {
         return world.all_to_all(call.output, call.input);
       },
       [](const Call& call, const PlainNccl& plain) {
         plain.as_group([&] {
           for (int peer = 0; peer < call.size; ++peer) {
             exchange(call, plain, peer, peer, peer);
           }
         });
       }},
      // Each rank sends to the next. NCCL has no any-source receive, so it is given the source.
      {"recv_any_source", false, false,
       [](const Call& call, int, std::size_t at) { return small_value(call.previous(), 0, at); },
       [](const Call& call, const Group& world) -> Future<void> {
         return when_all(world.send(call.input, call.next()), world.recv_any_source(call.output))
             .then([] {});
       },
       [](const Call& call, const PlainNccl& plain) {
         plain.as_group([&] { exchange(call, plain, 0, call.next(), call.previous()); });
       }},
  });
  return all;
}

}  // namespace bench::cuda
