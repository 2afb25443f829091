#include "tests/gpu/emulator/device.hpp"

#include "tests/gpu/emulator/violation.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

namespace test::emulator {
namespace {

constexpr unsigned tag_shift = 48;
constexpr std::align_val_t alignment{256};

std::byte* without_tag(const void* address) noexcept {
  return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(address) %
                                   (std::uintptr_t{1} << tag_shift));
}

std::byte* garbage(std::size_t bytes) {
  return static_cast<std::byte*>(std::memset(operator new(bytes, alignment), 0xCD, bytes));
}

struct Machine {
  Machine() {
    const char* const wanted = std::getenv("ANTIPHON_TEST_GPUS");  // NOLINT(concurrency-mt-unsafe)
    for (int index = 0; index < (wanted != nullptr ? std::stoi(wanted) : 8); ++index) {
      devices.emplace_back(index);
    }
  }

  std::deque<EmulatedDevice> devices;
  std::mutex mutex;
  std::map<const std::byte*, const std::byte*> pinned;  ///< Maps each range's end to its start.
};

Machine& machine() {
  static auto& only = *new Machine();
  return only;
}

bool is_pinned(const void* address) {
  const auto* const place = static_cast<const std::byte*>(address);
  const std::scoped_lock lock(machine().mutex);
  const auto found = machine().pinned.upper_bound(place);
  return found != machine().pinned.end() && std::less_equal()(found->second, place);
}

}  // namespace

int EmulatedDevice::count() { return static_cast<int>(machine().devices.size()); }

EmulatedDevice& EmulatedDevice::at(int index) {
  return machine().devices.at(static_cast<std::size_t>(index));
}

EmulatedDevice* EmulatedDevice::owner_of(const void* address) {
  const auto tag = static_cast<int>(std::bit_cast<std::uintptr_t>(address) >> tag_shift);
  return tag > 0 && tag <= count() ? &at(tag - 1) : nullptr;
}

std::vector<EmulatedDevice*>& EmulatedDevice::current() {
  thread_local std::vector<EmulatedDevice*> stack;
  return stack;
}

std::byte* EmulatedDevice::allocate_pinned(std::size_t bytes) {
  std::byte* const memory = garbage(bytes);
  const std::scoped_lock lock(machine().mutex);
  machine().pinned[memory + bytes] = memory;
  return memory;
}

std::byte* EmulatedDevice::adopt(const void* memory) const noexcept {
  return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(memory) |
                                   (static_cast<std::uintptr_t>(index_ + 1) << tag_shift));
}

bool EmulatedDevice::can_access(const void* address) const {
  return owner_of(address) == this || is_pinned(address);
}

std::byte* EmulatedDevice::resolve(const void* address) const {
  require(address == nullptr || can_access(address),
          "a GPU was given memory that is neither its own nor pinned");
  return without_tag(address);
}

std::byte* EmulatedDevice::allocate(std::size_t bytes) {
  std::byte* const memory = garbage(bytes);
  const std::scoped_lock lock(mutex_);
  sizes_[memory] = bytes;
  return adopt(memory);
}

void EmulatedDevice::free(std::byte* address) {
  std::byte* const memory = resolve(address);
  const std::scoped_lock lock(mutex_);
  const auto entry = sizes_.extract(memory);
  require(!entry.empty(), "memory was freed that had not been allocated");
  explicit_bzero(memory, entry.mapped());
  operator delete(memory, alignment);
}

std::size_t EmulatedDevice::allocations() {
  const std::scoped_lock lock(mutex_);
  return sizes_.size();
}

EmulatedStream& EmulatedDevice::make_stream() {
  const std::scoped_lock lock(mutex_);
  return streams_.emplace_back();
}

bool EmulatedDevice::has_stream(const void* handle) {
  const std::scoped_lock lock(mutex_);
  return handle == nullptr ||
         std::ranges::any_of(streams_, [=](const EmulatedStream& own) { return &own == handle; });
}

EmulatedStream& EmulatedDevice::stream(void* handle) {
  require(has_stream(handle), "work was given to a stream of another device");
  if (handle != nullptr) {
    return *static_cast<EmulatedStream*>(handle);
  }
  const std::scoped_lock lock(mutex_);
  if (default_stream_ == nullptr) {
    default_stream_ = &streams_.emplace_back();
  }
  return *default_stream_;
}

void EmulatedDevice::copy(void* handle, void* to, const void* from, std::size_t bytes) {
  std::byte* const target = resolve(to);
  const std::byte* const source = resolve(from);
  require(std::less_equal()(target + bytes, source) || std::less_equal()(source + bytes, target),
          "the two sides of a copy overlap");
  stream(handle).push([=] { std::memcpy(target, source, bytes); });
}

void EmulatedDevice::synchronise() {
  std::vector<EmulatedStream::Position> ends;
  {
    const std::scoped_lock lock(mutex_);
    std::ranges::transform(streams_, std::back_inserter(ends), &EmulatedStream::end);
  }
  std::ranges::for_each(ends, &EmulatedStream::Position::wait);
}

}  // namespace test::emulator
