// A strict fake of the NCCL library, on the emulated GPUs. The test program exports these
// functions, so the library takes them for an NCCL that is already loaded. This file checks NCCL's
// rules about threads and handles.

#include "tests/gpu/nccl/communicator.hpp"

#include <fmt/format.h>

#include <random>
#include <thread>

namespace test::fake_nccl {
namespace {

using antiphon::nccl::Handle;
using antiphon::nccl::UniqueId;
using emulator::EmulatedDevice;
using emulator::require;

struct Entry {
  std::shared_ptr<Communicator> communicator;
  bool is_blocking = false;
  bool shares_resources = false;
  std::thread::id user{};  // NOLINT(readability-redundant-member-init)
  int uses = 0;            ///< By `user`, in a call or an open group.
};

struct Registry {
  std::mutex mutex;
  std::map<Handle, Entry> entries;
  std::uintptr_t handles_made = 0;
};

Registry& registry() {
  static auto& only = *new Registry();
  return only;
}

/// Marks a communicator as in use by this thread. Use by another thread meanwhile is a violation.
class ExclusiveUse {
 public:
  explicit ExclusiveUse(Handle handle) : handle_(handle) {
    const std::scoped_lock lock(registry().mutex);
    const auto found = registry().entries.find(handle);
    require(found != registry().entries.end(), "a communicator was used after its abort");
    Entry& entry = found->second;
    require(entry.uses == 0 || entry.user == std::this_thread::get_id(),
            "two threads used a communicator at once");
    entry.user = std::this_thread::get_id();
    ++entry.uses;
    communicator_ = entry.communicator;
    is_blocking = entry.is_blocking;
    shares_resources = entry.shares_resources;
  }
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;
  ~ExclusiveUse() {
    const std::scoped_lock lock(registry().mutex);
    if (const auto found = registry().entries.find(handle_); found != registry().entries.end()) {
      --found->second.uses;
    }
  }

  const std::shared_ptr<Communicator>& operator->() const noexcept { return communicator_; }

  bool is_blocking = false;
  bool shares_resources = false;

 private:
  Handle handle_;
  std::shared_ptr<Communicator> communicator_;
};

Handle register_handle(Entry entry) {
  const std::scoped_lock lock(registry().mutex);
  auto* const handle = std::bit_cast<Handle>(++registry().handles_made);
  registry().entries[handle] = std::move(entry);
  return handle;
}

Handle create(int size, const UniqueId& id, int rank, Entry entry) {
  require(!EmulatedDevice::current().empty(), "a communicator was made without a current device");
  require(rank >= 0 && rank < size, "a rank is out of range");
  entry.communicator =
      std::make_shared<Communicator>(*EmulatedDevice::current().back(),
                                     reinterpret_cast<const char*>(id.bytes.data()), rank, size);
  return register_handle(std::move(entry));
}

thread_local int group_depth = 0;
thread_local std::map<Handle, ExclusiveUse> group;

template <class Body>
Result guarded(Body body) {
  try {
    return body();
  } catch (const emulator::Violation&) {
    return Result::invalid_usage;
  }
}

Result end_group() {
  require(group_depth > 0, "a group was ended on a thread that had not started it");
  Result result = Result::success;
  if (--group_depth == 0) {
    for (const auto& [handle, use] : std::exchange(group, {})) {
      result = std::max(result, use->end_group(use.is_blocking));
    }
  }
  return result;
}

Result add(Handle handle, void* stream, const Call& call) {
  ++group_depth;
  const Result added = guarded([&] {
    group.try_emplace(handle, handle).first->second->add(call, stream);
    return Result::success;
  });
  const Result ended = guarded(end_group);
  return added != Result::success ? added : ended;
}

Call call_of(Kind kind, const void* from, void* to, std::size_t count, Type type, Op op, int rank) {
  return {kind, static_cast<const std::byte*>(from), static_cast<std::byte*>(to), count, type, op,
          rank};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names
extern "C" {

Result ncclGetVersion(int* version) {
  *version = antiphon::nccl::Library::least_version;
  return Result::success;
}

const char* ncclGetErrorString(Result result) {
  return result == Result::remote_error ? "remote process exited" : "unhandled system error";
}

const char* ncclGetLastError(Handle /*handle*/) { return "from the fake NCCL"; }

Result ncclGetUniqueId(UniqueId* id) {
  std::random_device random;
  *id = {};
  fmt::format("fake-nccl-{}-{}", random(), random())
      .copy(reinterpret_cast<char*>(id->bytes.data()), 64);
  return Result::success;
}

Result ncclCommInitRankConfig(Handle* handle, int size, UniqueId id, int rank,
                              antiphon::nccl::Config* config) {
  return guarded([&] {
    require(config->blocking == 0, "creating a blocking communicator cannot be aborted safely");
    *handle = create(size, id, rank, {nullptr, /*is_blocking=*/false, config->split_share == 1});
    return Result::in_progress;
  });
}

/// Only programs that call NCCL directly use this function.
Result ncclCommInitRank(Handle* handle, int size, UniqueId id, int rank) {
  *handle = create(size, id, rank, {nullptr, /*is_blocking=*/true});
  const ExclusiveUse use(*handle);
  Result result = use->poll();
  for (; result == Result::in_progress; result = use->poll()) {
    std::this_thread::yield();
  }
  return result;
}

/// All ranks must give the same colour, and their ranks as keys.
Result ncclCommSplit(Handle handle, int /*colour*/, int /*key*/, Handle* child,
                     antiphon::nccl::Config* config) {
  return guarded([&] {
    const ExclusiveUse parent(handle);
    require(parent.shares_resources, "a split without shared resources is not modelled");
    *child = nullptr;
    parent->split([child, entry = Entry{parent.operator->(), config->blocking == 1}] {
      *child = register_handle(entry);
    });
    return Result::in_progress;
  });
}

Result ncclCommGetAsyncError(Handle handle, Result* state) {
  return guarded([&] {
    *state = ExclusiveUse(handle)->poll();
    return Result::success;
  });
}

Result ncclCommAbort(Handle handle) {
  return guarded([&] {
    const ExclusiveUse use(handle);
    require(group_depth == 0, "a communicator was aborted inside a group");
    require(!EmulatedDevice::current().empty(),
            "an abort without a current device makes a context on GPU 0");
    use->abort();
    const std::scoped_lock lock(registry().mutex);
    registry().entries.erase(handle);
    return Result::success;
  });
}

Result ncclRedOpCreatePreMulSum(Op* op, void* factor, Type type, antiphon::nccl::Residence where,
                                Handle handle) {
  return guarded([&] {
    *op = ExclusiveUse(handle)->create_premul_sum(factor, type, where);
    return Result::success;
  });
}

Result ncclRedOpDestroy(Op op, Handle handle) {
  return guarded([&] {
    ExclusiveUse(handle)->destroy(op);
    return Result::success;
  });
}

Result ncclGroupStart() {
  ++group_depth;
  return Result::success;
}

Result ncclGroupEnd() { return guarded(end_group); }

Result ncclBroadcast(const void* from, void* to, std::size_t count, Type type, int root,
                     Handle handle, void* stream) {
  return add(handle, stream, call_of(Kind::broadcast, from, to, count, type, Op::sum, root));
}

Result ncclReduce(const void* from, void* to, std::size_t count, Type type, Op op, int root,
                  Handle handle, void* stream) {
  return add(handle, stream, call_of(Kind::reduce, from, to, count, type, op, root));
}

Result ncclAllReduce(const void* from, void* to, std::size_t count, Type type, Op op, Handle handle,
                     void* stream) {
  return add(handle, stream, call_of(Kind::all_reduce, from, to, count, type, op, 0));
}

Result ncclReduceScatter(const void* from, void* to, std::size_t count, Type type, Op op,
                         Handle handle, void* stream) {
  return add(handle, stream, call_of(Kind::reduce_scatter, from, to, count, type, op, 0));
}

Result ncclAllGather(const void* from, void* to, std::size_t count, Type type, Handle handle,
                     void* stream) {
  return add(handle, stream, call_of(Kind::all_gather, from, to, count, type, Op::sum, 0));
}

Result ncclSend(const void* from, std::size_t count, Type type, int peer, Handle handle,
                void* stream) {
  return add(handle, stream, call_of(Kind::send, from, nullptr, count, type, Op::sum, peer));
}

Result ncclRecv(void* to, std::size_t count, Type type, int peer, Handle handle, void* stream) {
  return add(handle, stream, call_of(Kind::receive, nullptr, to, count, type, Op::sum, peer));
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace test::fake_nccl
