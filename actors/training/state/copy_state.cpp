#include "actors/training/state/copy_state.hpp"

#include <antiphon/coroutine.hpp>

#include "actors/api/call.hpp"
#include "actors/training/first_difference.hpp"
#include "actors/training/reducer/layout.hpp"
#include "actors/training/state/fingerprint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <span>
#include <utility>

namespace antiphon {
namespace {

/// A buffer is split between several senders only into pieces of at least this size.
constexpr std::size_t min_piece_bytes = 256 * kibibyte;
/// Stands for the sample of a buffer that is not contiguous. Such a buffer is always broadcast.
constexpr Fingerprint strided_sample{};

template <class T>
Future<T> on_runtime(const Group& group, Future<T> future) {
  return future.via(detail::Call::runtime(group)->executor());
}

struct StateSummary {
  std::uint64_t step;
  std::uint64_t is_intact;
  std::uint64_t newest_seen;
  std::uint64_t is_newcomer;  ///< It has joined the running job, and is at step 0.
  std::uint64_t length;       ///< The description's length and hash.
  std::uint64_t digest;
};

Error state_mismatch(int source, const std::string& expected, int rank, const std::string& actual) {
  const auto lines = first_difference(expected, actual);
  return failure(
      ErrorCode::mismatch,
      fmt::format("rank {} has {}, but rank {} has {}", source, lines.first, rank, lines.second),
      {std::min(source, rank), std::max(source, rank)});
}

/// For each buffer, the fingerprint that each rank has given.
class Fingerprints {
 public:
  Fingerprints(const Group& group, std::size_t buffers)
      : ranks_(group.size()), buffers_(buffers), all_(static_cast<std::size_t>(ranks_) * buffers) {}

  Fingerprint& at(int rank, std::size_t buffer) {
    return all_[(static_cast<std::size_t>(rank) * buffers_) + buffer];
  }
  Future<void> exchange(const Group& group) {
    return on_runtime(group, group.all_gather(std::as_writable_bytes(std::span(all_))));
  }
  /// The ranks that have given `fingerprint`.
  std::vector<int> ranks_with(const Fingerprint& fingerprint, std::size_t buffer) {
    std::vector<int> ranks;
    for (int rank = 0; rank < ranks_; ++rank) {
      if (at(rank, buffer) == fingerprint) {
        ranks.push_back(rank);
      }
    }
    return ranks;
  }

 private:
  int ranks_;
  std::size_t buffers_;
  std::vector<Fingerprint> all_;
};

/// Starts the operations that copy buffers between the ranks, and waits for them.
class Copies {
 public:
  Copies(const Group& group, StateVersion& version) noexcept : group_(group), version_(version) {}

  /// Copies `buffer` from `holders`, which are sorted, to all other ranks. Every rank makes the
  /// same calls.
  void start(const Buffer& buffer, const std::vector<int>& holders) {
    const std::size_t bytes = buffer.size_bytes();
    const auto holds = [&](int rank) { return std::ranges::binary_search(holders, rank); };
    version_.is_intact = version_.is_intact && holds(group_.rank());
    if (holders.size() == 1) {
      add([&] { return group_.broadcast(buffer, holders.front()); });
      return;
    }
    const std::size_t pieces = std::clamp<std::size_t>(bytes / min_piece_bytes, 1, holders.size());
    for (int receiver = 0; receiver < group_.size(); ++receiver) {
      for (std::size_t index = 0; index < pieces && !holds(receiver); ++index) {
        const std::size_t offset = bytes / pieces * index;
        const Buffer piece =
            byte_range(buffer, offset, index + 1 == pieces ? bytes - offset : bytes / pieces);
        const int sender = holders[pieces_started_++ % holders.size()];
        if (group_.rank() == sender) {
          add([&] { return group_.send(piece, receiver); });
        } else if (group_.rank() == receiver) {
          add([&] { return group_.recv(piece, sender); });
        }
      }
    }
  }

  /// Records a failure, and makes the pending operations end on all ranks.
  void fail(const std::exception_ptr& failure) noexcept try {
    if (!failure_) {
      failure_ = failure;
      detail::Call::abort(group_, Error::from(failure).reason(), /*is_routine=*/true,
                          /*must_repeat=*/true);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they end at their timeouts
  }

  /// Completes when no operation uses the buffers any more.
  Future<void> finish() {
    for (Pending& each : pending_) {
      try {
        if (each.sent.valid()) {
          co_await each.sent;
        } else if (each.received.valid()) {
          co_await each.received;
        }
      } catch (...) {
        fail(std::current_exception());
      }
    }
    pending_.clear();
    if (failure_) {
      std::rethrow_exception(failure_);
    }
  }

 private:
  struct Pending {
    void set(Future<void> future) noexcept { sent = std::move(future); }
    void set(Future<Status> future) noexcept { received = std::move(future); }

    Future<void> sent;
    Future<Status> received;
  };

  // The entry comes first, so that running out of memory leaves no operation untracked.
  template <class Start>
  void add(Start start) {
    Pending& entry = pending_.emplace_back();
    entry.set(on_runtime(group_, start()));
  }

  const Group& group_;
  StateVersion& version_;
  std::vector<Pending> pending_;
  std::size_t pieces_started_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

Future<int> choose_state_source(Group group, std::string description, StateVersion& version) {
  const bool is_newcomer =
      version.step == 0 && detail::Call::runtime(group)->joins().was_admitted();
  const StateSummary own{.step = version.step,
                         .is_intact = version.is_intact && !version.is_placeholder ? 1U : 0U,
                         .newest_seen = version.newest_seen,
                         .is_newcomer = is_newcomer ? 1U : 0U,
                         .length = description.size(),
                         .digest = hash_combine(0, description)};
  std::vector<StateSummary> all(static_cast<std::size_t>(group.size()), own);
  co_await on_runtime(group, group.all_gather(all));
  const auto rank_of = [&](auto entry) { return static_cast<int>(entry - all.begin()); };
  const auto source = std::ranges::max_element(
      all, {}, [](const StateSummary& each) { return std::pair(each.is_intact, each.step); });

  const auto differs = [&](const StateSummary& each) { return each.digest != source->digest; };
  if (std::ranges::any_of(all, differs)) {
    std::string expected = description;
    expected.resize(source->length);
    co_await group.broadcast(expected, rank_of(source));
    const auto member = std::ranges::find_if(all, [&](const StateSummary& each) {
      return differs(each) && (each.is_newcomer == 0 || source->step == 0);
    });
    if (member != all.end()) {
      description.resize(member->length);
      co_await group.broadcast(description, rank_of(member));
      throw state_mismatch(rank_of(source), expected, rank_of(member), description);
    }
    if (differs(own)) {
      version.is_rejected = true;
      throw state_mismatch(rank_of(source), expected, group.rank(), description);
    }
  }

  version.newest_seen =
      std::max(source->step, std::ranges::max(all, {}, &StateSummary::newest_seen).newest_seen);
  if (source->is_intact == 0 || source->step < version.newest_seen) {
    throw failure(ErrorCode::peer_lost,
                  "every rank that had all of the newest state has been lost");
  }
  co_return rank_of(source);
}

// Hashing all of a large state takes about half as long as sending it. So the ranks first compare
// samples, and start to copy the buffers whose samples differ. Meanwhile the ranks that seem to
// have a buffer hash all of it. If one of them differs after all, that buffer is copied again.
Future<void> copy_state(Group group, std::vector<Buffer> state, int source, StateVersion& version) {
  const int own = group.rank();
  Fingerprints samples(group, state.size());
  Fingerprints whole(group, state.size());
  std::vector<std::vector<int>> holders(state.size());
  Copies copies(group, version);
  try {
    for (std::size_t index = 0; index < state.size(); ++index) {
      check_buffer("state", state[index]);
      samples.at(own, index) = state[index].contiguous() ? sample_of(state[index]) : strided_sample;
    }
    co_await samples.exchange(group);
    for (std::size_t index = 0; index < state.size(); ++index) {
      holders[index] = samples.ranks_with(strided_sample, index).empty()
                           ? samples.ranks_with(samples.at(source, index), index)
                           : std::vector{source};
      copies.start(state[index], holders[index]);
    }
    for (std::size_t index = 0; index < state.size(); ++index) {
      if (is_sampled(state[index]) && holders[index].size() > 1 &&
          std::ranges::binary_search(holders[index], own)) {
        whole.at(own, index) = fingerprint_of(state[index]);
      }
    }
    co_await on_runtime(group, copies.finish());

    co_await whole.exchange(group);
    for (std::size_t index = 0; index < state.size(); ++index) {
      if (const std::vector<int> equal = whole.ranks_with(whole.at(source, index), index);
          !std::ranges::includes(equal, holders[index])) {
        copies.start(state[index], equal);
      }
    }
  } catch (...) {
    copies.fail(std::current_exception());
  }
  co_await on_runtime(group, copies.finish());
  version.step = version.newest_seen;
  version.is_intact = true;
  version.is_placeholder = false;
}

}  // namespace antiphon
