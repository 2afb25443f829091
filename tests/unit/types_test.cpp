#include "tests/support/check.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <list>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

struct Point {
  float x, y;
};
struct Extent {
  float width, height;
};

// Misuse does not compile.
static_assert(std::convertible_to<std::vector<float>&, Buffer>);
static_assert(std::convertible_to<std::span<const int>, ConstBuffer>);
static_assert(std::convertible_to<std::string_view, ConstBuffer>);
static_assert(!std::convertible_to<const std::vector<float>&, Buffer>, "writes to const");
static_assert(!std::convertible_to<ConstBuffer, Buffer>, "writes to const");
static_assert(!std::convertible_to<std::vector<float>, ConstBuffer>, "would dangle");
static_assert(!std::convertible_to<Point, ConstBuffer>, "would dangle");
static_assert(!std::convertible_to<std::list<float>&, Buffer>, "not contiguous");
static_assert(!std::convertible_to<std::vector<bool>&, Buffer>, "not contiguous");
static_assert(!std::convertible_to<std::vector<std::string>&, Buffer>, "not trivially copyable");
static_assert(!std::convertible_to<float*&, Buffer>, "an address, not data");
static_assert(!std::convertible_to<std::vector<std::span<int>>&, Buffer>, "addresses, not data");
static_assert(!Ownable<std::reference_wrapper<std::vector<int>>>, "an address, not data");
static_assert(!Ownable<std::vector<int>::iterator>, "an address, not data");
static_assert(!Ownable<std::initializer_list<int>>, "would dangle");
static_assert(!std::convertible_to<int, Tag> && !std::convertible_to<int, TagFilter>);

/// Checks a 16-bit type against its definition, at every value and between neighbouring values.
template <class Half>
void check_every_number(int fraction_bits, int bias) {
  const int infinity_bits = 0x7FFF >> fraction_bits << fraction_bits;
  const auto value_of = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits - (exponent << fraction_bits);
    return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                      std::max(exponent, 1) - bias - fraction_bits);
  };
  const auto bits_of = [](float value) { return int{Half(value).bits()}; };
  int wrong = 0;
  for (int bits = 0; bits < infinity_bits; ++bits) {
    const auto value = static_cast<float>(value_of(bits));
    const auto middle = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    const bool right = float{Half::from_bits(static_cast<std::uint16_t>(bits))} == value &&
                       bits_of(value) == bits && bits_of(-value) == (bits | 0x8000) &&
                       bits_of(std::nextafter(middle, 0.0F)) == bits &&
                       bits_of(middle) == bits + (bits % 2) &&
                       bits_of(std::nextafter(middle, INFINITY)) == bits + 1;
    wrong += right ? 0 : 1;
  }
  CHECK_EQ(wrong, 0);
  CHECK_EQ(bits_of(std::numeric_limits<float>::max()), infinity_bits);
  CHECK_EQ(float{Half(-INFINITY)}, -INFINITY);
  CHECK(std::isnan(float{Half(std::bit_cast<float>(0x7F80'0001))}));
}

BOOST_AUTO_TEST_SUITE(types)

BOOST_AUTO_TEST_CASE(a_buffer_views_a_range_or_an_object) {
  std::array<std::int16_t, 3> shorts{};
  const Buffer buffer = shorts;
  CHECK(buffer.data() == shorts.data() && buffer.count() == 3 && buffer.size_bytes() == 6);
  CHECK_EQ(buffer.type(), DataType::i16);
  CHECK(buffer.device() == Device{} && buffer.stream() == Stream{});
  const Point point{};
  CHECK_EQ(ConstBuffer(point).size_bytes(), sizeof point);
}

BOOST_AUTO_TEST_CASE(a_buffer_knows_its_device_and_stream) {
  int queue = 0;
  const ConstBuffer buffer = Buffer(nullptr, 0, DataType::f32, {DeviceType::cuda, 1}, {&queue});
  CHECK(buffer.device() == Device{DeviceType::cuda, 1} && buffer.stream().handle == &queue);
}

BOOST_AUTO_TEST_CASE(a_data_type_does_not_depend_on_how_the_type_is_spelled) {
  CHECK_EQ(data_type_of<long long>, DataType::i64);
  CHECK_EQ(data_type_of<const unsigned char>, DataType::u8);
  CHECK_EQ(data_type_of<char>, DataType::byte);
  CHECK_EQ(data_type_of<std::complex<double>>, DataType::c128);
  CHECK_EQ(to_string(ElementType::of<BFloat16>()), "bf16");
  CHECK_EQ(ElementType::of<Point>(), ElementType::of<const Point>());
  CHECK(ElementType::of<Point>() != ElementType::of<Extent>());
}

BOOST_AUTO_TEST_CASE(f16_rounds_to_nearest_even) { check_every_number<Float16>(10, 15); }

BOOST_AUTO_TEST_CASE(bf16_rounds_to_nearest_even) { check_every_number<BFloat16>(7, 127); }

BOOST_AUTO_TEST_CASE(a_timeout_saturates) {
  CHECK(Timeout(std::chrono::hours::max()) == no_timeout);
  CHECK(no_timeout.after(TimePoint::clock::now()) == TimePoint::max());
  CHECK(Timeout(std::chrono::hours::min()).length() < 0s);
  CHECK(Timeout(std::numeric_limits<double>::quiet_NaN() * 1s).length() < 0s);
  CHECK(Timeout(0.5s).length() == 500ms);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
