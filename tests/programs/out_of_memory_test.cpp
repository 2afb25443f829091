// One of two processes runs out of address space, and neither may hang.

#include "runtime/kernels/bytes.hpp"
#include "tests/programs/processes.hpp"
#include "tests/support/process.hpp"

#include <sys/resource.h>

#include <forward_list>
#include <new>
#include <optional>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr int limited_rank = 1;
constexpr std::size_t all_reduce_count = 3000;
/// SIGALRM ends a rank that hangs, which fails the test.
constexpr unsigned watchdog_seconds = 30;

/// Limits the process to the address space that it has now, plus `spare_bytes`, until destroyed.
class AddressSpaceLimit {
 public:
  explicit AddressSpaceLimit(std::size_t spare_bytes) {
    getrlimit(RLIMIT_AS, &before_);
    const rlimit limit{proc_memory_bytes("/proc/self/status", "VmSize") + spare_bytes,
                       before_.rlim_max};
    setrlimit(RLIMIT_AS, &limit);
  }
  AddressSpaceLimit(const AddressSpaceLimit&) = delete;
  AddressSpaceLimit& operator=(const AddressSpaceLimit&) = delete;
  ~AddressSpaceLimit() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

/// Small all-reduces that are all queued before the first is waited for.
class QueuedAllReduces {
 public:
  /// Allocates everything that the test itself needs.
  QueuedAllReduces() : values_(all_reduce_count, 1) { futures_.reserve(all_reduce_count); }

  /// The limited rank goes first, so that all its operations are pending at once. It stops at a
  /// call that throws for lack of memory.
  void run(const Group& world, const ProcessEvent& has_queued) {
    if (world.rank() != limited_rank) {
      has_queued.await();
    }
    try {
      for (int& value : values_) {
        futures_.push_back(world.all_reduce(value));
      }
    } catch (const std::bad_alloc&) {
      has_thrown_ = true;
    }
    has_queued.signal();
    for (const auto& future : futures_) {
      future.wait();
    }
  }

  /// Whether each sum is right, or has failed in the way that is right for `rank`.
  bool are_right_for(int rank) {
    for (std::size_t index = 0; index < futures_.size(); ++index) {
      const auto result = futures_[index].result();
      if (result ? values_[index] != 2 : !is_right_error(result.error(), rank)) {
        return false;
      }
      has_failed_ = has_failed_ || !result;
    }
    return !has_thrown_ || rank == limited_rank;
  }

  /// Valid after `are_right_for`.
  [[nodiscard]] bool any_failed() const { return has_thrown_ || has_failed_; }

  static bool is_right_error(const Error& error, int rank) {
    const bool is_right = rank == limited_rank ? error.code() == ErrorCode::resource_exhausted
                                               : names_rank(error, limited_rank);
    if (!is_right) {
      std::cerr << "rank " << rank << " failed with " << error.code() << ": " << error.what()
                << '\n';
    }
    return is_right;
  }

 private:
  std::vector<int> values_;
  std::vector<Future<void>> futures_;
  bool has_thrown_ = false;
  bool has_failed_ = false;
};

/// Takes all memory that the allocator can still get, and frees `spare_bytes` of it again.
std::forward_list<std::array<char, 256>> fill_heap(std::size_t spare_bytes) {
  std::forward_list<std::array<char, 256>> blocks;
  try {
    while (true) {
      blocks.emplace_front();
    }
  } catch (const std::bad_alloc&) {
    for (std::size_t freed = 0; freed < spare_bytes && !blocks.empty(); freed += 256) {
      blocks.pop_front();
    }
  }
  return blocks;
}

/// Runs a job in which one rank has only `spare_bytes` of address space left before its launch. The
/// launch or the operations may fail, or all may succeed. Returns how many ranks ended otherwise.
int failures_with_spare_address_space(TransportKind transport, std::size_t spare_bytes) {
  const ProcessEvent has_queued;
  const RuntimeOptions common{
      .transport = transport, .launch_timeout = 20s, .log_level = LogLevel::off};
  const ForkedJob job(2, common, [&](const RuntimeOptions& options) {
    alarm(watchdog_seconds);
    const int rank = options.rank.value_or(0);
    QueuedAllReduces all_reduces;
    const auto launch_error = error_of([&] {
      std::optional<AddressSpaceLimit> limit;
      if (rank == limited_rank) {
        limit.emplace(spare_bytes);
      }
      const Runtime runtime = Runtime::launch(options);
      all_reduces.run(runtime.world(), has_queued);
    });
    if (!launch_error) {
      return all_reduces.are_right_for(rank);
    }
    has_queued.signal();
    return QueuedAllReduces::is_right_error(*launch_error, rank);
  });
  return job.failures();
}

BOOST_AUTO_TEST_SUITE(out_of_memory)

// Which allocation fails depends on the limit, so the test tries many limits.
BOOST_AUTO_TEST_CASE(little_address_space_at_the_launch_causes_no_hang) {
  for (const TransportKind transport : {TransportKind::shm, TransportKind::tcp}) {
    for (std::size_t spare = 8; spare <= 32; ++spare) {
      BOOST_TEST_INFO("transport " << static_cast<int>(transport) << ", " << spare << " MiB");
      BOOST_REQUIRE_EQUAL(failures_with_spare_address_space(transport, spare * mebibyte), 0);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_full_heap_fails_the_operations_and_the_other_rank_names_the_cause) {
  for (const TransportKind transport : {TransportKind::shm, TransportKind::tcp}) {
    BOOST_TEST_INFO_SCOPE("transport " << static_cast<int>(transport));
    const ProcessEvent has_queued;
    const RuntimeOptions common{.transport = transport, .log_level = LogLevel::off};
    const ForkedJob job(2, common, [&](const RuntimeOptions& options) {
      alarm(watchdog_seconds);
      const int rank = options.rank.value_or(0);
      QueuedAllReduces all_reduces;
      {
        const Runtime runtime = Runtime::launch(options);
        runtime.world().barrier().get();
        if (rank == limited_rank) {
          const AddressSpaceLimit limit(0);
          const auto ballast = fill_heap(32 * kibibyte);  // Too little for all the operations.
          all_reduces.run(runtime.world(), has_queued);
        } else {
          all_reduces.run(runtime.world(), has_queued);
        }
      }
      return all_reduces.are_right_for(rank) && all_reduces.any_failed();
    });
    CHECK_EQ(job.failures(), 0);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
