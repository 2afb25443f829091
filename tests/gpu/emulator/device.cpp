#include "tests/gpu/emulator/device.hpp"

#include "tests/gpu/emulator/violation.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>
#include <utility>

namespace test::emulator {
namespace {

constexpr unsigned tag_shift = 48;
constexpr std::uintptr_t last_special_stream = 2;

/// A large allocation has whole pages, so that it can be shared with another process.
std::align_val_t alignment_for(std::size_t bytes) noexcept {
  return std::align_val_t{bytes >= (std::size_t{1} << 20U) ? 65536U : 256U};
}

bool is_default_stream(const void* handle) noexcept {
  return std::bit_cast<std::uintptr_t>(handle) <= last_special_stream;
}

bool is_loop_thread() noexcept {
  thread_local const bool is_so = [] {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    return std::string_view(name.data()) == "antiphon-loop";
  }();
  return is_so;
}

std::byte* without_tag(const void* address) noexcept {
  return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(address) %
                                   (std::uintptr_t{1} << tag_shift));
}

std::byte* garbage(std::size_t bytes) {
  return static_cast<std::byte*>(
      std::memset(operator new(bytes, alignment_for(bytes)), 0xCD, bytes));
}

using Ranges = std::map<const std::byte*, const std::byte*>;  ///< Each range's start, by its end.

struct Machine {
  Machine() {
    const char* const wanted = std::getenv("ANTIPHON_TEST_GPUS");  // NOLINT(concurrency-mt-unsafe)
    for (int index = 0; index < (wanted != nullptr ? std::stoi(wanted) : 8); ++index) {
      devices.emplace_back(index);
    }
  }

  std::deque<EmulatedDevice> devices;
  std::mutex mutex;
  Ranges pinned;
  Ranges managed;
};

Machine& machine() {
  static auto& only = *new Machine();
  return only;
}

bool is_in(const Ranges& ranges, const void* address) {
  const auto* const place = static_cast<const std::byte*>(address);
  const std::scoped_lock lock(machine().mutex);
  const auto found = ranges.upper_bound(place);
  return found != ranges.end() && std::less_equal()(found->second, place);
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

std::byte* EmulatedDevice::allocate_pinned(std::size_t bytes, bool is_managed) {
  std::byte* const memory = garbage(bytes);
  const std::scoped_lock lock(machine().mutex);
  (is_managed ? machine().managed : machine().pinned)[memory + bytes] = memory;
  return memory;
}

bool EmulatedDevice::is_pinned(const void* address) { return is_in(machine().pinned, address); }

bool EmulatedDevice::is_managed(const void* address) { return is_in(machine().managed, address); }

void EmulatedDevice::begin_call(const char* name) {
  require(!is_loop_thread(), "the loop has called CUDA, which can block");
  {
    const std::scoped_lock lock(mutex_);
    if (calls_.size() < 1000) {
      calls_.push_back(name);
    }
  }
  wait_for_context();
}

void EmulatedDevice::wait_for_context() const {
  for (int locks = locks_; locks > 0; locks = locks_) {
    locks_.wait(locks);
  }
}

std::vector<std::string> EmulatedDevice::take_calls() {
  const std::scoped_lock lock(mutex_);
  const auto calls = std::exchange(calls_, {});
  return {calls.begin(), calls.end()};
}

std::byte* EmulatedDevice::adopt(const void* memory) const noexcept {
  return std::bit_cast<std::byte*>(std::bit_cast<std::uintptr_t>(memory) |
                                   (static_cast<std::uintptr_t>(index_ + 1) << tag_shift));
}

bool EmulatedDevice::can_access(const void* address) const {
  return owner_of(address) == this || is_pinned(address) || is_managed(address);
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
  operator delete(memory, alignment_for(entry.mapped()));
}

std::size_t EmulatedDevice::keep_for_good(std::byte* address) {
  std::byte* const memory = resolve(address);
  const std::scoped_lock lock(mutex_);
  kept_.push_back(memory);  // So that LeakSanitizer can reach it.
  return sizes_.extract(memory).mapped();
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
  return is_default_stream(handle) ||
         std::ranges::any_of(streams_, [=](const EmulatedStream& own) { return &own == handle; });
}

EmulatedStream& EmulatedDevice::stream(void* handle) {
  require(has_stream(handle), "work was given to a stream of another device");
  if (!is_default_stream(handle)) {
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
