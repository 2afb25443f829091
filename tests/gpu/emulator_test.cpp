// The emulator and the fake NCCL must detect a violation of each rule that the library could break.

#include "tests/gpu/emulator/violation.hpp"
#include "tests/gpu/nccl/faults.hpp"
#include "tests/gpu/on_gpu.hpp"
#include "transport/nccl/library.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <thread>

/// Calls a function of the fake NCCL, whose type is that of `member` of `nccl::Library`.
#define FAKE_NCCL(symbol, member) \
  reinterpret_cast<decltype(nccl::Library::member)>(dlsym(RTLD_DEFAULT, #symbol))

namespace test {
namespace {

using nccl::Op;
using nccl::Result;
using nccl::Type;

/// One rank of a communicator, with some memory.
struct NcclRank {
  [[nodiscard]] Result state() const {
    Result result{};
    FAKE_NCCL(ncclCommGetAsyncError, get_async_error)(handle, &result);
    return result;
  }

  /// Returns before NCCL has launched the sum.
  void start_sum(std::size_t count = 1, Type type = Type::i32, Op op = Op::sum) const {
    FAKE_NCCL(ncclAllReduce, all_reduce)(memory, memory, count, type, op, handle, stream);
  }

  void sum(std::size_t count = 1, Type type = Type::i32) const {
    for (start_sum(count, type); state() == Result::in_progress;) {
    }
  }

  nccl::Handle handle = nullptr;
  CudaStream stream = nullptr;
  std::byte* memory = nullptr;
};

class Pair {
 public:
  explicit Pair(int second_gpu = 1) {
    nccl::UniqueId id{};
    nccl::Config config{.blocking = 0};
    FAKE_NCCL(ncclGetUniqueId, get_unique_id)(&id);
    for (NcclRank* const member : {&a, &b}) {
      member->stream = stream_for(member == &a ? 0 : second_gpu);
      member->memory = device_api::allocate(64);
      FAKE_NCCL(ncclCommInitRankConfig, init_rank)(&member->handle, 2, id, member == &a ? 0 : 1,
                                                   &config);
    }
    while (std::max(a.state(), b.state()) == Result::in_progress) {
    }
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() { abort(); }

  /// Aborts on two threads, since each abort waits for all kernels of its device.
  std::array<std::jthread, 2> abort() {
    const auto start = [](NcclRank& member) {
      return std::jthread([handle = std::exchange(member.handle, nullptr)] {
        device_api::use_gpu(0);
        handle != nullptr ? FAKE_NCCL(ncclCommAbort, abort)(handle) : Result::success;
      });
    };
    return {start(a), start(b)};
  }

  [[nodiscard]] bool has_failed() const {
    return a.state() == Result::invalid_usage || b.state() == Result::invalid_usage;
  }

  void await_failure() const {
    while (!has_failed()) {
      std::this_thread::yield();
    }
  }

  NcclRank a;
  NcclRank b;
};

void check_violation(const char* words, const std::function<void(Pair&)>& body,
                     int second_gpu = 1) {
  const auto violations = emulator::violations_in([&] {
    Pair pair(second_gpu);
    body(pair);
  });
  report(!violations.empty() && violations.front().find(words) != std::string::npos,
         {__FILE__, __LINE__}, words);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(emulation)

BOOST_AUTO_TEST_CASE(keeps_device_memory_and_host_memory_apart) {
  auto* const stream = stream_for(0);
  std::byte* const memory = device_api::allocate(8);
  CHECK(syscall(SYS_getrandom, memory, 8, 0) == -1 && errno == EFAULT);
  std::array<std::byte, 8> pageable{};
  CHECK_EQ(
      emulator::violations_in([&] { device_api::copy(stream, memory, pageable.data(), 8); }).size(),
      1U);
  device_api::use_gpu(1);
  BOOST_CHECK_THROW(device_api::wait(stream), std::runtime_error);
}

BOOST_AUTO_TEST_CASE(invalidates_a_capture_when_another_thread_allocates) {
  const auto allocate_elsewhere = [] {
    std::jthread([] {
      device_api::use_gpu(1);
      BOOST_CHECK_THROW(static_cast<void>(device_api::allocate(8)), std::runtime_error);
    }).join();
  };
  BOOST_CHECK_THROW(device_api::Graph(stream_for(0), allocate_elsewhere), std::runtime_error);
}

BOOST_AUTO_TEST_CASE(fails_a_call_on_the_thread_of_a_loop) {
  const auto call_on_loop = [] {
    pthread_setname_np(pthread_self(), "antiphon-loop");
    CHECK_EQ(emulator::violations_in([] { stream_for(0); }).size(), 1U);
  };
  std::jthread(call_on_loop).join();
}

BOOST_AUTO_TEST_CASE(has_an_nccl_that_moves_data_and_drops_nan) {
  Pair pair;
  device_api::use_gpu(0);
  const DeviceVector first(pair.a.stream, std::vector{NAN});
  device_api::use_gpu(1);
  const DeviceVector second(pair.b.stream, std::vector{2.0F});
  for (const auto& [member, data] : {std::pair(&pair.a, &first), std::pair(&pair.b, &second)}) {
    device_api::use_gpu(data->buffer().device().index);
    member->memory = static_cast<std::byte*>(data->buffer().data());
    for (member->start_sum(1, Type::f32, Op::max); member->state() == Result::in_progress;) {
    }
  }
  device_api::use_gpu(0);
  CHECK_EQ(first.read(), std::vector{2.0F});
}

BOOST_AUTO_TEST_CASE(does_not_make_the_library_drop_nan) {
  run_local(2, [](const Group& world) {
    const DeviceVector data(stream_for(world.rank()), std::vector{world.rank() == 0 ? NAN : 2.0F});
    world.all_reduce(data.buffer(), ReduceOp::MAX).get();
    CHECK(std::isnan(data.read().front()));
  });
}

BOOST_AUTO_TEST_CASE(fails_ranks_that_differ_or_share_a_gpu) {
  const auto sums = [](std::size_t count, Type type) {
    return [=](Pair& pair) {
      pair.a.sum();
      pair.b.sum(count, type);
      pair.await_failure();
    };
  };
  check_violation("differ in their calls", sums(2, Type::i32));
  check_violation("differ in their calls", sums(1, Type::f32));
  check_violation("share a GPU", sums(1, Type::i32), 0);
  check_violation("differ in their calls", [](Pair& pair) {
    FAKE_NCCL(ncclSend, send)(pair.a.memory, 8, Type::u8, 1, pair.a.handle, pair.a.stream);
    FAKE_NCCL(ncclRecv, receive)(pair.b.memory, 9, Type::u8, 0, pair.b.handle, pair.b.stream);
    pair.await_failure();
  });
}

BOOST_AUTO_TEST_CASE(fails_kernels_that_start_in_different_orders_on_two_communicators) {
  check_violation("different orders", [](Pair& first) {
    Pair second;
    // The hosts launch in the same order, but the first launch on GPU 1 waits for its stream.
    device_api::use_gpu(1);
    const StreamGate gate(first.b.stream);
    first.b.sum();
    second.b.sum();
    first.a.sum();
    await([] { return fake_nccl::faults_of(0).kernels + fake_nccl::faults_of(1).kernels == 2; });
    second.a.sum();
    gate.open();
    while (!first.has_failed() && !second.has_failed()) {
    }
    const auto together = std::array{first.abort(), second.abort()};
  });
}

BOOST_AUTO_TEST_CASE(fails_calls_that_come_before_the_launch_has_happened) {
  check_violation("event was recorded before", [](Pair& pair) {
    pair.b.start_sum();
    device_api::wait(pair.b.stream);
  });
  check_violation("queued on a stream before", [](Pair& pair) {
    pair.b.start_sum();
    device_api::copy(pair.b.stream, pair.b.memory, pair.b.memory + 8, 8);
  });
  check_violation("in progress", [](Pair& pair) {
    pair.a.start_sum();
    pair.a.start_sum();
  });
}

BOOST_AUTO_TEST_CASE(fails_a_second_thread_and_a_use_after_the_abort) {
  check_violation("two threads", [](Pair& pair) {
    FAKE_NCCL(ncclGroupStart, group_start)();
    pair.a.start_sum();
    std::jthread([&] { return pair.a.state(); }).join();
    FAKE_NCCL(ncclGroupEnd, group_end)();
  });
  check_violation("had not started it", [](Pair&) { FAKE_NCCL(ncclGroupEnd, group_end)(); });
  check_violation("after its abort", [](Pair& pair) {
    const NcclRank stale = pair.a;
    pair.abort();
    stale.start_sum();
  });
}

BOOST_AUTO_TEST_CASE(fails_bad_arguments) {
  check_violation("another communicator or type", [](Pair& pair) {
    Op op{};
    float factor = 2;
    FAKE_NCCL(ncclRedOpCreatePreMulSum, create_premul_sum)(&op, &factor, Type::f32,
                                                           nccl::Residence::host, pair.a.handle);
    pair.b.start_sum(1, Type::f32, op);
  });
  check_violation("without being in place", [](Pair& pair) {
    FAKE_NCCL(ncclAllGather, all_gather)(pair.b.memory, pair.b.memory, 4, Type::u8, pair.b.handle,
                                         pair.b.stream);
  });
  check_violation("neither its own nor pinned", [](Pair& pair) {
    pair.a.memory = pair.b.memory;
    pair.a.start_sum();
  });
  check_violation("blocking", [](Pair&) {
    nccl::Handle handle = nullptr;
    nccl::Config config{.blocking = 1};
    FAKE_NCCL(ncclCommInitRankConfig, init_rank)(&handle, 1, {}, 0, &config);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
