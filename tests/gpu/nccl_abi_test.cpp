// The library declares NCCL's interface by itself. This compiles only if nccl.h agrees.

#include "transport/nccl/library.hpp"

#include <nccl.h>

#include <cstddef>
#include <type_traits>

namespace test::nccl_abi {

using namespace antiphon::nccl;  // NOLINT(google-build-using-namespace)

template <class Own, class Theirs>
constexpr bool same(Own own, Theirs theirs) {
  return sizeof own == sizeof theirs && static_cast<int>(own) == static_cast<int>(theirs);
}

static_assert(same(Result::success, ncclSuccess) && same(Result::in_progress, ncclInProgress) &&
              same(Result::system_error, ncclSystemError) &&
              same(Result::invalid_argument, ncclInvalidArgument) &&
              same(Result::invalid_usage, ncclInvalidUsage) &&
              same(Result::remote_error, ncclRemoteError));
static_assert(same(Type::i8, ncclInt8) && same(Type::u8, ncclUint8) && same(Type::i32, ncclInt32) &&
              same(Type::u32, ncclUint32) && same(Type::i64, ncclInt64) &&
              same(Type::u64, ncclUint64) && same(Type::f16, ncclFloat16) &&
              same(Type::f32, ncclFloat32) && same(Type::f64, ncclFloat64) &&
              same(Type::bf16, ncclBfloat16));
static_assert(same(Op::sum, ncclSum) && same(Op::product, ncclProd) && same(Op::max, ncclMax) &&
              same(Op::min, ncclMin) && same(Op::average, ncclAvg));
static_assert(same(Residence::device, ncclScalarDevice) &&
              same(Residence::host, ncclScalarHostImmediate));
static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId));

constexpr ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
static_assert(Config().magic == defaults.magic && Config().padding == defaults.trafficClass &&
              Config().split_share == defaults.splitShare && Config().network == defaults.netName &&
              Config().kernel_sizes[0] == defaults.cgaClusterSize);
static_assert(offsetof(Config, magic) == offsetof(ncclConfig_t, magic) &&
              offsetof(Config, version) == offsetof(ncclConfig_t, version) &&
              offsetof(Config, blocking) == offsetof(ncclConfig_t, blocking) &&
              offsetof(Config, network) == offsetof(ncclConfig_t, netName) &&
              offsetof(Config, split_share) == offsetof(ncclConfig_t, splitShare) &&
              offsetof(Config, padding) == offsetof(ncclConfig_t, trafficClass));

// The library's name for each of NCCL's types.
template <class T>
T own(T);
Result own(ncclResult_t);
Type own(ncclDataType_t);
Op own(ncclRedOp_t);
Op* own(ncclRedOp_t*);
Result* own(ncclResult_t*);
Residence own(ncclScalarResidence_t);
UniqueId own(ncclUniqueId);
UniqueId* own(ncclUniqueId*);
Config* own(ncclConfig_t*);
Handle own(ncclComm_t);
Handle* own(ncclComm_t*);
void* own(cudaStream_t);

template <class Member, class... Arguments>
constexpr bool same(Member Library::*, ncclResult_t (*)(Arguments...)) {
  return std::is_same_v<Member, Result (*)(decltype(own(Arguments()))...)>;
}

static_assert(same(&Library::get_unique_id, ncclGetUniqueId) &&
              same(&Library::init_rank, ncclCommInitRankConfig) &&
              same(&Library::split, ncclCommSplit) &&
              same(&Library::get_async_error, ncclCommGetAsyncError) &&
              same(&Library::abort, ncclCommAbort) &&
              same(&Library::create_premul_sum, ncclRedOpCreatePreMulSum) &&
              same(&Library::destroy_op, ncclRedOpDestroy) &&
              same(&Library::group_start, ncclGroupStart) &&
              same(&Library::group_end, ncclGroupEnd) && same(&Library::broadcast, ncclBroadcast) &&
              same(&Library::reduce, ncclReduce) && same(&Library::all_reduce, ncclAllReduce) &&
              same(&Library::reduce_scatter, ncclReduceScatter) &&
              same(&Library::all_gather, ncclAllGather) && same(&Library::send, ncclSend) &&
              same(&Library::receive, ncclRecv));

}  // namespace test::nccl_abi
