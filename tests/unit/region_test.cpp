#include "runtime/kernels/region.hpp"
#include "tests/support/check.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// A region within 256 bytes, and the index of each of its bytes.
struct Scattered {
  Scattered(std::span<std::uint8_t> memory, std::mt19937& random) {
    for (auto buffers = random() % 3; buffers-- > 0;) {
      const std::size_t first = random() % 100;
      const std::size_t count = random() % 12;
      const std::size_t width = 1 + (random() % 3);
      const std::size_t stride = width + (random() % 4);
      region.append(Region(Buffer(&memory[first], count).with_stride(stride, width)));
      for (std::size_t index = 0; index < count; ++index) {
        indices.push_back(
            static_cast<std::uint8_t>(first + (index / width * stride) + (index % width)));
      }
    }
    const std::size_t skipped = random() % (indices.size() + 1);
    indices.erase(indices.begin(), indices.begin() + static_cast<std::ptrdiff_t>(skipped));
    indices.resize(random() % (indices.size() + 1));
    region = region.slice(skipped, indices.size());
  }

  Region region;
  std::vector<std::uint8_t> indices;
};

BOOST_AUTO_TEST_SUITE(region)

BOOST_AUTO_TEST_CASE(behaves_as_the_list_of_its_bytes) {
  std::mt19937 random(1);
  std::array<std::uint8_t, 256> memory{};
  for (int round = 0; round < 5000; ++round) {
    std::iota(memory.begin(), memory.end(), 0);
    const Scattered a(memory, random);
    const Scattered b(memory, random);
    std::vector<std::uint8_t> read(a.region.size());
    a.region.read(0, std::as_writable_bytes(std::span(read)));
    CHECK(read == a.indices);

    const auto repeats = [&](std::uint8_t index) {
      return std::ranges::count(a.indices, index) > 1;
    };
    CHECK_EQ(a.region.overlaps_itself(), std::ranges::any_of(a.indices, repeats));
    CHECK_EQ(a.region.overlaps(b.region),
             std::ranges::find_first_of(a.indices, b.indices) != a.indices.end());
    CHECK_EQ(a.region.same_as(b.region), a.indices == b.indices);

    Region bytewise;
    auto expected = memory;
    for (const std::uint8_t index : a.indices) {
      bytewise.append(Region(memory.at(index)));
      expected.at(index) = 255;
    }
    CHECK(a.region.same_as(bytewise));
    std::ranges::fill(read, 255);
    a.region.write(0, std::as_bytes(std::span(read)));
    CHECK(memory == expected);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
