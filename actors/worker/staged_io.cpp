#include "actors/worker/staged_io.hpp"

#include <algorithm>

namespace antiphon {

Progress StagedIo::advance(ScheduleExecutor& executor) {
  if (!staging_.update()) {
    return Progress::blocked;
  }
  const Progress progress = executor.advance(*this);
  const bool has_made_room =
      staging_.send_downloads([this](const Staging::Destination& to, Bytes body, bool is_cuda_ipc) {
        return links_.send_staged(to.rank, to.segment, body, is_cuda_ipc);
      });
  if (progress != Progress::done) {
    return has_made_room ? Progress::yielded : progress;
  }
  return staging_.finish() && staging_.has_sent_all() ? Progress::done : Progress::blocked;
}

bool StagedIo::has_room(int /*rank*/, std::size_t /*bytes*/) { return staging_.can_download(); }

bool StagedIo::send(int rank, std::uint64_t segment, Bytes data, bool /*is_stable*/) {
  const bool is_on_same_gpu =
      std::ranges::binary_search(task_.collective->gpu->ranks_on_same_gpu, rank);
  return staging_.can_download() &&
         staging_.download(staging_.processor(), Region(data), 0, data.size(),
                           {rank, segment, is_on_same_gpu ? links_.endpoint_of(rank) : nullptr});
}

std::optional<Bytes> StagedIo::receive(int rank, std::uint64_t segment, MutableBytes /*place*/) {
  const auto body = staging_.can_upload() ? links_.receive(rank, segment, {}) : std::nullopt;
  has_uploaded_ = body && !body->empty();
  return has_uploaded_
             ? staging_.upload(*links_.endpoint_of(rank), *body, is_cuda_ipc(links_.received()))
             : body;
}

bool StagedIo::release(int rank) {
  if (has_uploaded_) {
    staging_.mark();
  }
  return links_.release(rank);
}

}  // namespace antiphon
