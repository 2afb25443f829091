#include "tests/elastic/members.hpp"
#include "tests/gpu/on_gpu.hpp"

#include <numeric>

namespace test {
namespace {

/// Copies a state on the GPUs to the last rank, and all-reduces it. Rank 1's state differs from
/// rank 0's in one element.
void sync_and_reduce_on_gpus(TestJob& job, int first_gpu) {
  std::vector<int> expected(400'001);
  std::iota(expected.begin(), expected.end(), first_gpu);
  std::vector<DeviceVector<int>> states;
  for (int rank = 0; rank < job.size(); ++rank) {
    std::vector<int> own = rank + 1 < job.size() ? expected : std::vector<int>(expected.size());
    own[123'457] += rank;
    states.emplace_back(stream_for(first_gpu + rank), own);
  }
  const auto buffer_of = [&](const Member& member) {
    return states.at(static_cast<std::size_t>(member.group.rank())).buffer();
  };
  const auto check_states = [&] {
    for (int gpu = first_gpu; const DeviceVector<int>& state : states) {
      device_api::use_gpu(gpu++ % device_api::gpu_count());
      CHECK(state.read() == expected);
    }
  };

  job.run([&](const Member& member) {
    return sync_state(member.group, {buffer_of(member)},
                      member.group.rank() + 1 < job.size() ? 7 : 0);
  });
  check_states();

  const std::uint64_t before = job[2].runtime.counters().nccl_operations;
  job.run([&](const Member& member) { return member.group.all_reduce(buffer_of(member)); });
  CHECK_EQ(job[2].runtime.counters().nccl_operations - before, has_nccl_for(4) ? 1U : 0U);
  for (int& value : expected) {
    value *= job.size();
  }
  check_states();
}

BOOST_AUTO_TEST_SUITE(newcomers)

BOOST_AUTO_TEST_CASE(get_their_state_and_reduce_on_gpus) {
  TestJob job(3);
  sync_and_reduce_on_gpus(job, 0);
  job.remove(0);
  job.regroup();
  job.admit();
  sync_and_reduce_on_gpus(job, 1);  // The survivors keep their GPUs.
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
