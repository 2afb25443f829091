#pragma once

#include <antiphon/error.hpp>

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <string>

// The part of NCCL's binary interface that the library uses, declared here so that a build needs no
// NCCL. The interface has not changed within version 2. A test compares it with nccl.h.

namespace antiphon::nccl {

// NOLINTBEGIN(performance-enum-size): the sizes are NCCL's

enum class Result : int {
  success = 0,
  system_error = 2,
  invalid_argument = 4,
  invalid_usage = 5,
  remote_error = 6,
  in_progress = 7
};
enum class Type : int { i8, u8, i32, u32, i64, u64, f16, f32, f64, bf16 };
/// A communicator can define further operators.
enum class Op : int { sum, product, max, min, average };
enum class Residence : int { device, host };

// NOLINTEND(performance-enum-size)

struct UniqueId {
  std::array<std::byte, 128> bytes;
};

/// ncclConfig_t as of version 2.18. NCCL uses defaults for the fields that were added later.
struct Config {
  static constexpr int use_default = INT_MIN;

  std::size_t size = sizeof(Config);
  unsigned magic = 0xCAFE'BEEF;
  unsigned version = 21800;
  int blocking = use_default;
  std::array<int, 3> kernel_sizes{use_default, use_default, use_default};
  const char* network = nullptr;
  int split_share = use_default;
  int padding = use_default;  ///< A field in later versions.
};

/// An error from NCCL. Unlike a GPU error, it may only be the consequence of a peer's failure.
struct Failure : Error {
  using Error::Error;
};

struct OpaqueCommunicator;
using Handle = OpaqueCommunicator*;

/// NCCL's functions. A stream is a `cudaStream_t`.
class Library {
 public:
  /// The first version that keeps a call in progress outside thread-local storage, so that another
  /// thread can abort the call.
  static constexpr int least_version = 22700;

  /// Loads `file`. If `file` is empty, uses the NCCL that the process has loaded, or else the
  /// system's. Throws `ErrorCode::unsupported`.
  explicit Library(const std::string& file);

  /// "2.28.9"
  [[nodiscard]] std::string version() const;
  /// A hash of NCCL_HOSTID, or 0. NCCL lets two ranks share a GPU if they differ in it.
  [[nodiscard]] std::uint64_t host_id() const noexcept { return host_id_; }
  /// Whether NCCL itself starts the kernels of all communicators in the order of their launches.
  [[nodiscard]] bool orders_launches() const noexcept { return orders_launches_; }
  /// Throws `Failure`. Returns false if the call is still in progress.
  bool check(Result result, const char* call, Handle handle = nullptr) const;

  Result (*get_unique_id)(UniqueId*) = nullptr;
  Result (*init_rank)(Handle*, int size, UniqueId, int rank, Config*) = nullptr;
  Result (*split)(Handle, int colour, int key, Handle*, Config*) = nullptr;
  Result (*get_async_error)(Handle, Result*) = nullptr;
  Result (*abort)(Handle) = nullptr;
  Result (*create_premul_sum)(Op*, void* factor, Type, Residence, Handle) = nullptr;
  Result (*destroy_op)(Op, Handle) = nullptr;
  Result (*group_start)() = nullptr;
  Result (*group_end)() = nullptr;
  Result (*broadcast)(const void*, void*, std::size_t, Type, int root, Handle,
                      void* stream) = nullptr;
  Result (*reduce)(const void*, void*, std::size_t, Type, Op, int root, Handle,
                   void* stream) = nullptr;
  Result (*all_reduce)(const void*, void*, std::size_t, Type, Op, Handle, void* stream) = nullptr;
  Result (*reduce_scatter)(const void*, void*, std::size_t, Type, Op, Handle,
                           void* stream) = nullptr;
  Result (*all_gather)(const void*, void*, std::size_t, Type, Handle, void* stream) = nullptr;
  Result (*send)(const void*, std::size_t, Type, int peer, Handle, void* stream) = nullptr;
  Result (*receive)(void*, std::size_t, Type, int peer, Handle, void* stream) = nullptr;

 private:
  const char* (*error_string_)(Result) = nullptr;
  const char* (*last_error_)(Handle) = nullptr;
  int version_ = 0;
  std::uint64_t host_id_ = 0;
  bool orders_launches_ = false;
};

}  // namespace antiphon::nccl
