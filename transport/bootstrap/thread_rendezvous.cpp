#include "transport/bootstrap/thread_rendezvous.hpp"

#include <antiphon/error.hpp>

namespace antiphon {

void ThreadRendezvous::Shared::abandon() noexcept {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  changed_.notify_all();
}

std::vector<std::string> ThreadRendezvous::all_gather(const std::string& own) {
  std::unique_lock lock(shared_.mutex_);
  const std::uint64_t round = shared_.round_;
  shared_.values_[static_cast<std::size_t>(rank_)] = own;
  if (++shared_.arrived_ == shared_.size_) {
    shared_.gathered_ = shared_.values_;
    shared_.arrived_ = 0;
    ++shared_.round_;
    shared_.changed_.notify_all();
  }
  shared_.changed_.wait(lock, [&] { return shared_.round_ != round || shared_.abandoned_; });
  if (shared_.round_ == round) {
    throw Error(ErrorCode::peer_lost, "launch", "another rank's thread failed to start");
  }
  return shared_.gathered_;
}

}  // namespace antiphon
