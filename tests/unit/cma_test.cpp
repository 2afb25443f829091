#include "tests/support/check.hpp"
#include "tests/support/process.hpp"
#include "transport/shm/heap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <iostream>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A page of this process, which is lent to a reader.
struct LentPage {
  LentPage() { std::ranges::fill(page, std::byte{7}); }
  LentPage(const LentPage&) = delete;
  LentPage& operator=(const LentPage&) = delete;
  ~LentPage() { munmap(page.data(), page.size()); }

  void make_unreadable() const {
    BOOST_REQUIRE(mprotect(page.data(), page.size(), PROT_NONE) == 0);
  }

  MutableBytes page{static_cast<std::byte*>(mmap(nullptr, page_bytes(), PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                    page_bytes()};
  std::shared_ptr<Heap> heap = std::make_shared<Heap>();
  PeerHeap reader{heap->file()};
  std::optional<Lease> lease = heap->lease_for_cma(page);
  Loan loan = lease.value().lend(page.subspan(100, 3)).value();
  std::array<std::byte, 3> place{};
};

boost::test_tools::assertion_result can_run(boost::unit_test::test_unit_id /*suite*/) {
  if (!is_cma_allowed()) {
    std::cout << "SKIPPED: the kernel denies process_vm_readv\n";
  }
  return is_cma_allowed();
}

BOOST_AUTO_TEST_SUITE(cma, *boost::unit_test::precondition(can_run))

BOOST_FIXTURE_TEST_CASE(a_loan_is_copied_straight_to_its_place, LentPage) {
  CHECK(reader.can_use_cma());
  page[102] = std::byte{9};
  CHECK(reader.borrow(loan, place).data() == place.data());
  CHECK(place == std::array{std::byte{7}, std::byte{7}, std::byte{9}});
  CHECK(reader.still_valid(loan));
}

BOOST_FIXTURE_TEST_CASE(the_owner_may_give_up_its_memory_once_the_lease_has_ended, LentPage) {
  lease.reset();
  make_unreadable();
  CHECK(!error_of([&] { return reader.borrow(loan, place); }));
  CHECK(!reader.still_valid(loan));
}

BOOST_FIXTURE_TEST_CASE(memory_that_the_kernel_cannot_read_is_never_taken_for_data, LentPage) {
  make_unreadable();
  CHECK_FAILS([&] { return reader.borrow(loan, place); }, system, "read the buffer of a rank");
  CHECK(!heap->lease_for_cma(page));
}

BOOST_AUTO_TEST_CASE(another_process_with_the_same_pid_counts_as_ended) {
  const std::uint64_t token = 1;
  ProcessId process = ProcessId::of_this_process(token);
  CHECK_EQ(read_process_memory(process, 0, {}), 0);
  process.token = 2;
  CHECK_EQ(read_process_memory(process, 0, {}), ESRCH);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
