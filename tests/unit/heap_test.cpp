#include "tests/support/check.hpp"
#include "transport/shm/heap.hpp"
#include "transport/shm/local_socket.hpp"

#include <sys/stat.h>

#include <algorithm>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

struct Block {
  Block(Heap& heap, std::size_t size)
      : memory(heap.allocate(size)), bytes(static_cast<std::byte*>(memory.get()), size) {}

  std::shared_ptr<void> memory;
  MutableBytes bytes;
};

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return status;
}

BOOST_AUTO_TEST_SUITE(heap)

BOOST_AUTO_TEST_CASE(a_peer_reads_a_loan_in_place_and_can_tell_when_it_has_ended) {
  const auto heap = std::make_shared<Heap>();
  PeerHeap peer(heap->file());
  const Block first(*heap, 100);
  const Block second(*heap, 100'000);
  auto lease = heap->lease(second.bytes.subspan(5000));
  BOOST_REQUIRE(lease);
  CHECK(!lease->lend(second.bytes.first(5001)));
  const Loan loan = lease->lend(second.bytes.subspan(70'000, 3)).value_or(Loan());
  const Bytes borrowed = peer.borrow(loan);
  second.bytes[70'002] = std::byte{7};
  CHECK(borrowed.size() == 3 && borrowed[2] == std::byte{7});
  CHECK(peer.still_valid(loan));
  lease.reset();
  const auto successor = heap->lease(second.bytes);
  CHECK(!peer.still_valid(loan));
  CHECK_FAILS([&] { return peer.borrow({.offset = 1U << 30U, .bytes = 1}); }, system,
              "invalid reference");
}

BOOST_AUTO_TEST_CASE(only_allocated_memory_is_leased_and_only_while_slots_last) {
  const auto heap = std::make_shared<Heap>();
  const Block block(*heap, page_bytes());
  const std::vector<std::byte> elsewhere(10);
  CHECK(!heap->lease(elsewhere));
  std::vector<Lease> leases;
  while (auto lease = heap->lease(block.bytes)) {
    leases.push_back(std::move(*lease));
  }
  CHECK_EQ(leases.size(), 511U);
  leases.pop_back();
  CHECK(heap->lease(block.bytes));
}

BOOST_AUTO_TEST_CASE(freed_pages_go_back_to_the_kernel_and_their_place_is_reused_as_zeros) {
  const auto heap = std::make_shared<Heap>();
  heap->allocate(1).reset();
  const auto empty = status_of(heap->file());
  {
    std::vector<Block> blocks;
    for (int index = 0; index < 4; ++index) {
      std::ranges::fill(blocks.emplace_back(*heap, mebibyte).bytes, std::byte{1});
    }
    for (const std::size_t index : {0U, 2U, 1U}) {
      blocks[index].memory.reset();
    }
    const Block joined(*heap, 3 * mebibyte);
    CHECK(std::ranges::count(joined.bytes, std::byte{0}) == std::ssize(joined.bytes));
    CHECK_EQ(status_of(heap->file()).st_size - empty.st_size,
             (4 << 20) - static_cast<off_t>(page_bytes()));
  }
  CHECK_EQ(status_of(heap->file()).st_blocks, empty.st_blocks);
}

BOOST_AUTO_TEST_CASE(memory_is_accepted_only_with_the_secret) {
  const auto heap = std::make_shared<Heap>();
  LocalListener listener;
  const Secret secret("sesame");
  const Descriptor stranger =
      send_memory(listener.address(), Secret("barley"), 1, heap->file(), heap->file());
  const Descriptor member = send_memory(listener.address(), secret, 2, heap->file(), heap->file());
  const auto memory = listener.accept(secret);
  CHECK(memory && memory->sender == 2 &&
        status_of(memory->heap).st_ino == status_of(heap->file()).st_ino);
  CHECK(!listener.accept(secret));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
