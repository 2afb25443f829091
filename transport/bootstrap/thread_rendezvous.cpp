#include "transport/bootstrap/thread_rendezvous.hpp"

#include <antiphon/error.hpp>

namespace antiphon {

void ThreadRendezvous::Table::abandon() noexcept {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  changed_.notify_all();
}

std::vector<std::string> ThreadRendezvous::all_gather(const std::string& own) {
  std::unique_lock lock(table_.mutex_);
  const std::uint64_t round = table_.round_;
  table_.brought_[static_cast<std::size_t>(rank_)] = own;
  if (++table_.arrived_ == table_.size_) {
    table_.gathered_ = table_.brought_;
    table_.arrived_ = 0;
    ++table_.round_;
    table_.changed_.notify_all();
  }
  table_.changed_.wait(lock, [&] { return table_.round_ != round || table_.abandoned_; });
  if (table_.round_ == round) {
    throw Error(ErrorCode::peer_lost, "launch", "another rank's thread failed to start");
  }
  return table_.gathered_;
}

}  // namespace antiphon
