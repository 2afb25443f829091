#pragma once

#include <antiphon/antiphon.hpp>

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <span>
#include <vector>

namespace parameter_server {

/// A push carries a change to add to the weights. A pull carries a number of steps. Once every
/// living worker has pushed that many times, the server replies with the slowest worker's count and
/// the weights.
inline constexpr antiphon::Tag push_tag{1};
inline constexpr antiphon::Tag pull_tag{2};

/// Serves one shard of the weights. It consists of continuations, and never blocks.
class Server {
 public:
  Server(const antiphon::Group& world, const std::vector<int>& workers,
         std::span<const float> weights)
      : world_(world), workers_(workers), weights_(weights.begin(), weights.end()) {
    for (const int worker : workers) {
      pushes_[worker] = 0;
    }
  }

  /// Completes when all workers have gone.
  antiphon::Future<void> serve() {
    scope_.spawn(forget_lost_workers());
    // Each worker has at most one pull waiting, so a handler is always free for the other workers'
    // pushes.
    return world_.recv_stream(workers_, antiphon::any_tag)
        .for_each([this](const antiphon::Message& request) { return answer(request); },
                  {.max_in_flight = workers_.size() + 1})
        .recover(ignore_departure);
  }

 private:
  static void ignore_departure(const antiphon::Error& error) {
    using enum antiphon::ErrorCode;
    if (error.code() != peer_lost && error.code() != peer_left) {
      throw error;
    }
  }

  antiphon::Future<void> answer(const antiphon::Message& request) {
    const std::scoped_lock lock(mutex_);
    if (request.tag() == push_tag) {
      std::ranges::transform(weights_, request.part<float>(), weights_.begin(), std::plus());
      if (const auto worker = pushes_.find(request.source()); worker != pushes_.end()) {
        ++worker->second;
      }
      release_pulls();
      return antiphon::make_ready_future();
    }
    auto turn = pulls_.emplace(request.value<int>(), antiphon::Promise())->second.get_future();
    release_pulls();
    return turn.then([this, worker = request.source()] { return reply_to(worker); })
        .recover(ignore_departure);
  }

  antiphon::Future<void> reply_to(int worker) {
    const std::scoped_lock lock(mutex_);
    return world_.send(antiphon::parts(slowest(), std::vector(weights_)), worker, pull_tag);
  }

  antiphon::Future<void> forget_lost_workers() {
    return world_.next_lost_rank().then([this](const antiphon::LostRank& loss) {
      const std::scoped_lock lock(mutex_);
      pushes_.erase(loss.rank);
      release_pulls();
      return forget_lost_workers();
    });
  }

  [[nodiscard]] int slowest() const {
    int least = std::numeric_limits<int>::max();
    for (const auto& [worker, count] : pushes_) {
      least = std::min(least, count);
    }
    return least;
  }

  void release_pulls() {
    while (!pulls_.empty() && pulls_.begin()->first <= slowest()) {
      pulls_.extract(pulls_.begin()).mapped().set_value();
    }
  }

  antiphon::Group world_;
  std::vector<int> workers_;
  std::mutex mutex_;  ///< Continuations may run at the same time.
  std::vector<float> weights_;
  std::map<int, int> pushes_;                          ///< The count of each living worker.
  std::multimap<int, antiphon::Promise<void>> pulls_;  ///< Keyed by the awaited count.
  antiphon::Scope scope_;
};

}  // namespace parameter_server
