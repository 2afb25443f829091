#pragma once

#include "actors/messages.hpp"
#include "transport/nccl/launch_task.hpp"

#include <memory>

namespace antiphon {

/// Turns an operation into calls of NCCL. The result keeps the operation's future from completing,
/// waits for its input streams, and packs the buffers that NCCL cannot use in place.
[[nodiscard]] std::unique_ptr<nccl::LaunchBuffers> make_launch_buffers(
    const message::NcclLaunch& request);

}  // namespace antiphon
