#include "actors/api/launch/launch_table.hpp"
#include "runtime/system/cgroup.hpp"
#include "tests/support/check.hpp"
#include "transport/bootstrap/thread_rendezvous.hpp"
#include "transport/shm/heap.hpp"

#include <unistd.h>

#include <cmath>
#include <fstream>
#include <future>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A temporary folder that stands in for /proc and /sys.
class FakeRoot {
 public:
  FakeRoot() = default;
  FakeRoot(const FakeRoot&) = delete;
  FakeRoot& operator=(const FakeRoot&) = delete;
  ~FakeRoot() { remove_all(root_); }

  [[nodiscard]] Cgroup read() const { return Cgroup(root_); }

  void write(const std::string& file, const std::string& text) const {
    create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text << '\n';
  }
  void write(const std::string& file, std::size_t number) const {
    write(file, std::to_string(number));
  }

  /// Puts the process in the v2 group /job/task, which has no limits yet.
  void mount_v2() const {
    write("proc/self/cgroup", "0::/job/task");
    write("proc/self/mountinfo",
          "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
    write("cg/job/task/memory.max", "max");
    write("cg/job/task/cpu.max", "max 100000");
  }

 private:
  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("cgroup-test-" + std::to_string(getpid()));
};

bool has_exactly(const Cgroup& cgroup, std::size_t bytes) {
  return cgroup.has_memory_for(bytes) && !cgroup.has_memory_for(bytes + 1);
}

BOOST_FIXTURE_TEST_SUITE(cgroup, FakeRoot)

BOOST_AUTO_TEST_CASE(absent_or_unreadable_limits_limit_nothing) {
  const auto is_unlimited = [this] {
    return read().has_memory_for(mebibyte * mebibyte) && std::isinf(read().cpu_quota());
  };
  CHECK(is_unlimited());
  mount_v2();
  CHECK(is_unlimited());
  write("cg/job/memory.max", "");
  write("cg/job/cpu.max", "5000");
  CHECK(is_unlimited());
  // The process has been moved out of the visible part of the hierarchy.
  write("cg/memory.max", 1000);
  write("proc/self/cgroup", "0::/../other");
  CHECK(is_unlimited());
}

BOOST_AUTO_TEST_CASE(v2_counts_the_ancestors_and_what_is_used_but_not_the_page_cache) {
  mount_v2();
  write("cg/job/task/memory.max", 1000);
  write("cg/job/task/memory.current", 100);
  CHECK(has_exactly(read(), 900));
  write("cg/job/memory.max", 2000);
  write("cg/job/memory.current", 1700);
  CHECK(has_exactly(read(), 300));
  write("cg/job/memory.stat", "anon 900\nfile 800\nshmem 650\ninactive_file 100\nactive_file 50");
  CHECK(has_exactly(read(), 450));

  write("cg/job/task/cpu.max", "400000 100000");
  write("cg/job/cpu.max", "75000 50000");
  CHECK_EQ(read().cpu_quota(), 1.5);
}

BOOST_AUTO_TEST_CASE(v1_is_found_in_a_container_that_mounts_only_its_own_group) {
  write("proc/self/cgroup", "5:cpuset:/\n4:memory:/pod a/task\n3:cpu,cpuacct:/pod a\n0::/");
  write("proc/self/mountinfo",
        "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 /pod\\040a /cg/memory rw - cgroup cgroup rw,memory\n"
        "33 22 0:29 /pod\\040a /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct");
  write("cg/memory/task/memory.limit_in_bytes", "9223372036854771712");
  write("cg/memory/memory.limit_in_bytes", 1000);
  write("cg/memory/memory.usage_in_bytes", 600);
  write("cg/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 20\ntotal_active_file 5");
  CHECK(has_exactly(read(), 425));

  write("cg/cpu,cpuacct/cpu.cfs_period_us", 100'000);
  write("cg/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  CHECK(std::isinf(read().cpu_quota()));
  write("cg/cpu,cpuacct/cpu.cfs_quota_us", 50'000);
  CHECK_EQ(read().cpu_quota(), 0.5);
}

BOOST_AUTO_TEST_CASE(an_allocation_above_the_memory_limit_is_refused) {
  mount_v2();
  write("cg/job/memory.max", 64 * mebibyte);
  write("cg/job/memory.current", 48 * mebibyte);
  const Cgroup limits = read();
  const auto heap = std::make_shared<Heap>(limits);
  CHECK_FAILS([&] { return heap->allocate(20 * mebibyte); }, resource_exhausted, "20971520 bytes",
              "cgroup");
  CHECK_FAILS([&] { return allocate_privately(20 * mebibyte, limits); }, resource_exhausted,
              "cgroup");
  CHECK(heap->allocate(9 * mebibyte) && allocate_privately(9 * mebibyte, limits));

  write("cg/job/memory.current", 64 * mebibyte);
  const auto allocate_many_small_blocks = [&] {
    for (std::size_t total = 0; total <= mebibyte; total += page_bytes()) {
      heap->allocate(page_bytes()).reset();
    }
  };
  CHECK_FAILS(allocate_many_small_blocks, resource_exhausted, "cgroup");
}

BOOST_AUTO_TEST_CASE(ranks_are_throttled_if_the_quota_is_below_their_number) {
  mount_v2();
  for (const auto& [quota, is_throttled] :
       {std::pair{"max 100000", false}, {"200000 100000", false}, {"190000 100000", true}}) {
    write("cg/job/cpu.max", quota);
    ThreadRendezvous::Shared shared(2);
    const auto gather = [&](int rank) {
      ThreadRendezvous rendezvous(shared, rank);
      return LaunchTable::gather(rendezvous, {}, read()).is_throttled;
    };
    auto other = std::async(std::launch::async, gather, 1);
    CHECK_EQ(gather(0), is_throttled);
    CHECK_EQ(other.get(), is_throttled);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
