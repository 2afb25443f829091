#include "transport/nccl/library.hpp"

#include <antiphon/error.hpp>

#include "runtime/system/hash.hpp"
#include "runtime/system/settings.hpp"
#include "runtime/system/shared_library.hpp"

#include <fmt/format.h>

namespace antiphon::nccl {

Library::Library(const std::string& file) {
  // Two copies of NCCL would not know of each other's launches.
  const SharedLibrary library =
      file.empty() ? SharedLibrary::loaded_or("NCCL", "ncclGetVersion", "libnccl.so.2")
                   : SharedLibrary("NCCL", file.c_str());
  Result (*get_version)(int*) = nullptr;
  library.bind(get_version, "ncclGetVersion");
  if (get_version(&version_) != Result::success || version_ < least_version) {
    throw Error(
        ErrorCode::unsupported, "",
        fmt::format("NCCL is version {}, and one before 2.27 cannot be aborted safely", version()));
  }
  library.bind(get_unique_id, "ncclGetUniqueId");
  library.bind(init_rank, "ncclCommInitRankConfig");
  library.bind(split, "ncclCommSplit");
  library.bind(get_async_error, "ncclCommGetAsyncError");
  library.bind(abort, "ncclCommAbort");
  library.bind(create_premul_sum, "ncclRedOpCreatePreMulSum");
  library.bind(destroy_op, "ncclRedOpDestroy");
  library.bind(group_start, "ncclGroupStart");
  library.bind(group_end, "ncclGroupEnd");
  library.bind(broadcast, "ncclBroadcast");
  library.bind(reduce, "ncclReduce");
  library.bind(all_reduce, "ncclAllReduce");
  library.bind(reduce_scatter, "ncclReduceScatter");
  library.bind(all_gather, "ncclAllGather");
  library.bind(send, "ncclSend");
  library.bind(receive, "ncclRecv");
  library.bind(error_string_, "ncclGetErrorString");
  library.bind(last_error_, "ncclGetLastError");
  host_id_ = hash_combine(0, environment("NCCL_HOSTID").value_or(""));
  orders_launches_ = environment("NCCL_LAUNCH_ORDER_IMPLICIT") == "1";
}

std::string Library::version() const {
  return fmt::format("{}.{}.{}", version_ / 10'000, version_ / 100 % 100, version_ % 100);
}

bool Library::check(Result result, const char* call, Handle handle) const {
  if (result == Result::success || result == Result::in_progress) {
    return result == Result::success;
  }
  const std::string_view details = last_error_(handle);
  throw Failure(ErrorCode::system, "",
                fmt::format("{} failed: {}{}{}", call, error_string_(result),
                            details.empty() ? "" : ": ", details));
}

}  // namespace antiphon::nccl
