#pragma once

#include <antiphon/group.hpp>

#include "runtime/kernels/gpu.hpp"
#include "transport/nccl/library.hpp"

namespace bench::cuda {

namespace nccl = antiphon::nccl;

/// A blocking communicator, and calls of NCCL as a program without Antiphon would make them.
class PlainNccl {
 public:
  /// The constructor is a collective on `world`. `gpu` is the thread's current device for the
  /// lifetime of this object.
  PlainNccl(const antiphon::Group& world, antiphon::Gpu& gpu);
  PlainNccl(const PlainNccl&) = delete;
  PlainNccl& operator=(const PlainNccl&) = delete;
  ~PlainNccl();

  /// Calls one of the functions below, whose last two arguments are the communicator and the
  /// stream.
  template <class Function, class... Arguments>
  void call(Function PlainNccl::* function, antiphon::Stream stream, Arguments... arguments) const {
    check((this->*function)(arguments..., handle_, stream.handle));
  }

  template <class Calls>
  void as_group(Calls calls) const {
    check(group_start_());
    calls();
    check(group_end_());
  }

  decltype(nccl::Library::broadcast) broadcast = find("ncclBroadcast");
  decltype(nccl::Library::reduce) reduce = find("ncclReduce");
  decltype(nccl::Library::all_reduce) all_reduce = find("ncclAllReduce");
  decltype(nccl::Library::reduce_scatter) reduce_scatter = find("ncclReduceScatter");
  decltype(nccl::Library::all_gather) all_gather = find("ncclAllGather");
  decltype(nccl::Library::send) send = find("ncclSend");
  decltype(nccl::Library::receive) receive = find("ncclRecv");

 private:
  struct Symbol {
    template <class Function>
    operator Function*() const noexcept {
      return reinterpret_cast<Function*>(address);
    }
    void* address;
  };

  /// Looks a function up in the NCCL library that Antiphon uses.
  static Symbol find(const char* name);
  static void check(nccl::Result result);

  decltype(nccl::Library::group_start) group_start_ = find("ncclGroupStart");
  decltype(nccl::Library::group_end) group_end_ = find("ncclGroupEnd");
  decltype(nccl::Library::abort) abort_ = find("ncclCommAbort");
  antiphon::Gpu::Current current_;
  nccl::Handle handle_ = nullptr;
};

}  // namespace bench::cuda
