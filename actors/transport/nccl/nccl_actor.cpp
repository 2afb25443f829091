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
    auto communicator = std::make_shared<nccl::Communicator>(call.nccl(), call.gpu(),
                                                             members.rank(), members.size());
    found =
        communicators_.try_emplace(name, Entry{info.key.members, std::move(communicator)}).first;
  }
  return found->second.communicator;
}

void NcclActor::on(const message::NcclLaunch& request) {
  try {
    if (!launcher_) {
      launcher_ = std::make_unique<nccl::Launcher>(pool_);
    }
    const auto& communicator = communicator_for(request.info, *request.operation->gpu);
    nccl::LaunchTask task{make_launch_buffers(request), request.status};
    launcher_->submit(communicator, task);
  } catch (...) {
    request.status->post([](auto& news) { news.failure = std::current_exception(); });
  }
}

void NcclActor::on(const message::NcclSetId& request) {
  communicator_for(request.info, *request.operation->gpu)->set_id(*request.id);
}

void NcclActor::on(const message::NcclAbort& request) {
  abort_if([&](const Name& name, const Members& members) {
    return request.peer ? members.contains(*request.peer)
                        : name.key == request.key && name.generation <= request.generation;
  });
}

void NcclActor::on(const message::Halt& /*halt*/) {
  is_halted_ = true;
  abort_if([](const Name&, const Members&) { return true; });
}

void NcclActor::abort_if(const std::function<bool(const Name&, const Members&)>& predicate) {
  std::erase_if(communicators_, [&](const auto& each) {
    const bool is_chosen = predicate(each.first, *each.second.members);
    if (is_chosen && launcher_) {
      launcher_->abort(*each.second.communicator);
    }
    return is_chosen;
  });
}

}  // namespace antiphon
