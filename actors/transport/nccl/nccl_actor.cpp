#include "actors/transport/nccl/nccl_actor.hpp"

#include "actors/transport/nccl/launch_buffers.hpp"

#include <exception>

namespace antiphon {

const std::shared_ptr<nccl::Communicator>& NcclActor::communicator_for(const LaunchInfo& info,
                                                                       const GpuCall& call) {
  const Name name{info.key.id, info.generation, info.gpus};
  auto found = communicators_.find(name);
  if (found == communicators_.end()) {
    const Members& members = *info.key.members;
    auto made = std::make_shared<nccl::Communicator>(call.nccl(), call.gpu(), members.rank(),
                                                     members.size());
    found = communicators_.try_emplace(name, std::move(made)).first;
  }
  return found->second;
}

void NcclActor::on(const message::NcclLaunch& request) {
  try {
    if (!launcher_) {
      launcher_ = std::make_unique<nccl::Launcher>();
    }
    const auto& communicator = communicator_for(request.info, *request.operation->gpu);
    launcher_->submit(
        communicator,
        {request.info.is_connect_only ? nullptr : make_launch_buffers(request), request.status});
  } catch (...) {
    request.status->post([](auto& news) { news.failure = std::current_exception(); });
  }
}

void NcclActor::on(const message::NcclAbort& request) {
  auto next = communicators_.lower_bound({request.key, 0, 0});
  while (next != communicators_.end() && next->first.key == request.key &&
         next->first.generation <= request.generation) {
    next->second->abort(*pool_);
    next = communicators_.erase(next);
  }
}

void NcclActor::on(const message::Halt& /*halt*/) {
  is_halted_ = true;
  for (const auto& [name, communicator] : communicators_) {
    communicator->abort(*pool_);
  }
  communicators_.clear();
  // The launcher may be blocked in CUDA, so it is joined on a thread that `shutdown` can leave.
  if (launcher_) {
    pool_->submit([launcher = std::move(launcher_)]() mutable {
      const CompletionPool::Blocked blocked(/*indefinitely=*/false);
      launcher.reset();
    });
  }
}

}  // namespace antiphon
