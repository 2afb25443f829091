#pragma once

/// @file
/// The whole public API, except the opt-in headers: antiphon/asio.hpp, antiphon/caf.hpp,
/// antiphon/cuda.hpp, antiphon/metrics.hpp, antiphon/mpi.hpp, antiphon/parameter_server.hpp and
/// antiphon/rpc.hpp.

// IWYU pragma: begin_exports
#include <antiphon/allocation.hpp>
#include <antiphon/archive.hpp>
#include <antiphon/batch.hpp>
#include <antiphon/blocks.hpp>
#include <antiphon/buffer.hpp>
#include <antiphon/build_info.hpp>
#include <antiphon/comm_hook.hpp>
#include <antiphon/coroutine.hpp>
#include <antiphon/data_type.hpp>
#include <antiphon/device_array.hpp>
#include <antiphon/diagnostics.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/error.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/future.hpp>
#include <antiphon/grad_bucket.hpp>
#include <antiphon/gradient_reducer.hpp>
#include <antiphon/group.hpp>
#include <antiphon/half.hpp>
#include <antiphon/hooks.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/listener.hpp>
#include <antiphon/lost_rank.hpp>
#include <antiphon/membership.hpp>
#include <antiphon/message.hpp>
#include <antiphon/message_stream.hpp>
#include <antiphon/options.hpp>
#include <antiphon/parts.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/reduce_op.hpp>
#include <antiphon/result.hpp>
#include <antiphon/runtime.hpp>
#include <antiphon/scope.hpp>
#include <antiphon/span_of.hpp>
#include <antiphon/store.hpp>
#include <antiphon/sync_state.hpp>
#include <antiphon/timeout.hpp>
#include <antiphon/timer.hpp>
#include <antiphon/when.hpp>
// IWYU pragma: end_exports
