#include <antiphon/group.hpp>
#include <antiphon/promise.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/call.hpp"
#include "actors/api/operands.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace antiphon {
namespace {

using detail::Call;

/// What each rank tells the others when groups are made.
struct GroupRequest {
  std::uint64_t number;  ///< Unique in the job. A group's context comes from its rank 0's.
  std::int64_t color;
  std::int64_t key;
};

/// The color of a rank that joins no group. It is outside the range of `int`.
constexpr std::int64_t no_color = std::int64_t{1} << 32U;

Context context_from(const GroupRequest& first) noexcept {
  return hash_combine(child_context(world_context), first.number);
}

/// All-gathers the ranks' requests, or broadcasts rank 0's, as `kind` says. The future gets what
/// `make_result(requests)` returns.
template <class T, class MakeResult>
Future<T> create_group(const Group& group, CollectiveKind kind, Signature::Variant variant,
                       GroupRequest own, std::uint64_t digest, const CallOptions& options,
                       MakeResult make_result) {
  return Call::collective<T>(group, kind, variant, options, [&](CollectiveOperation& collective) {
    own.number = detail::runtime_of(collective).unique_number();
    const int blocks = kind == CollectiveKind::all_gather ? group.size() : 1;
    const auto all = std::make_shared<std::vector<GroupRequest>>(blocks, own);
    const GroupRequest& own_entry = (*all)[blocks > 1 ? static_cast<std::size_t>(group.rank()) : 0];
    collective.signature.digest = digest;
    collective.operands = internal_operands(kind, own_entry, *all, blocks);
    collective.next_phase = [all,
                             make_result = std::move(make_result)](CollectiveOperation& finished) {
      store_value<T>(finished, make_result(*all));
      return false;
    };
  });
}

/// The group of the ranks of `parent` that passed `color`.
Group group_of_color(const Group& parent, const Members& members, std::span<const GroupRequest> all,
                     std::int64_t color) {
  std::vector<std::pair<std::int64_t, int>> order;
  for (int rank = 0; const GroupRequest& request : all) {
    if (request.color == color) {
      order.emplace_back(request.key, rank);
    }
    ++rank;
  }
  std::ranges::sort(order);
  std::vector<int> peers(order.size());
  std::ranges::transform(order, peers.begin(),
                         [&](auto entry) { return members.peer(entry.second); });
  return Call::child(parent, members.with_peers(std::move(peers)),
                     context_from(all[static_cast<std::size_t>(order.front().second)]));
}

/// The peer ids of `ranks`. Throws unless they are distinct, valid, and include this rank.
std::vector<int> checked_members(const std::vector<int>& ranks, const Members& members) {
  std::vector<int> sorted = ranks;
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    refuse_argument("`ranks` has rank {} twice", *twice);
  }
  std::vector<int> peers;
  for (const int rank : ranks) {
    check_rank("ranks", rank, members.size());
    peers.push_back(members.peer(rank));
  }
  if (!std::ranges::binary_search(sorted, members.rank())) {
    refuse_argument(
        "`ranks` does not include the caller, rank {}; only the members of a subgroup call "
        "`subgroup`",
        members.rank());
  }
  return peers;
}

std::uint64_t hash_of(std::uint64_t hash, const std::vector<int>& ranks) noexcept {
  for (const int rank : ranks) {
    hash = hash_combine(hash, static_cast<std::uint64_t>(rank));
  }
  return hash;
}

}  // namespace

Group::Group(std::shared_ptr<detail::RuntimeState> runtime) noexcept
    : runtime_(std::move(runtime)),
      members_(detail::unowned(*runtime_->world())),  // Copies of it then count no references.
      timeout_(runtime_->settings().timeout) {}

int Group::rank() const noexcept { return members_->rank(); }
int Group::size() const noexcept { return members_->size(); }

Group Group::keyed(std::uint64_t key) const noexcept {
  Group view = *this;
  view.context_ = keyed_context(context_, key);
  view.key_ = key;
  return view;
}

Group Group::with_timeout(Timeout timeout) const noexcept {
  Group view = *this;
  view.timeout_ = timeout;
  return view;
}

Group Group::reproducible() const noexcept {
  Group view = *this;
  view.is_reproducible_ = true;
  return view;
}

Group Group::with_name(std::string name) const {
  Group view = *this;
  view.name_ = name.empty() ? nullptr : std::make_shared<const std::string>(std::move(name));
  return view;
}

std::optional<int> Group::translate(int rank, const Group& other) const {
  named("translate", [&] {
    check_rank("rank", rank, size());
    if (other.runtime_ != runtime_) {
      refuse_argument("`other` is a group of another runtime");
    }
  });
  const int peer = members_->peer(rank);
  return other.members_->contains(peer) ? std::optional(other.members_->rank_of(peer))
                                        : std::nullopt;
}

Future<Group> Group::split(int color, int key, const CallOptions& options) const {
  return create_group<Group>(*this, CollectiveKind::all_gather, Signature::Variant::split,
                             {0, color, key}, 0, options,
                             [parent = *this, color](std::span<const GroupRequest> all) {
                               return group_of_color(parent, *parent.members_, all, color);
                             });
}

Future<std::optional<Group>> Group::split(std::optional<int> color, int key,
                                          const CallOptions& options) const {
  return create_group<std::optional<Group>>(
      *this, CollectiveKind::all_gather, Signature::Variant::split,
      {0, color ? *color : no_color, key}, 0, options,
      [parent = *this, color](std::span<const GroupRequest> all) {
        return color ? std::optional(group_of_color(parent, *parent.members_, all, *color))
                     : std::nullopt;
      });
}

Future<Group> Group::duplicate(const CallOptions& options) const {
  return create_group<Group>(
      *this, CollectiveKind::broadcast, Signature::Variant::duplicate, {}, 0, options,
      [parent = *this](std::span<const GroupRequest> all) {
        const Members& members = *parent.members_;
        return Call::child(parent,
                           members.with_peers({members.peers().begin(), members.peers().end()}),
                           context_from(all.front()));
      });
}

Future<Group> Group::subgroup(const std::vector<int>& ranks, const CallOptions& options) const {
  std::vector<int> peers;
  try {
    peers = named("subgroup", [&] { return checked_members(ranks, *members_); });
  } catch (const Error& error) {
    return make_failed_future<Group>(error);
  }
  // The broadcast runs on the sorted ranks, so lists that differ only in order give a mismatch.
  std::vector<int> sorted = ranks;
  std::ranges::sort(sorted);
  Group sorted_group =
      Call::child(*this, members_->with_peers(checked_members(sorted, *members_), sorted),
                  hash_of(child_context(context_) + 1, sorted));
  sorted_group.key_ = key_;
  sorted_group.base_context_ = base_context_;  // An abort of this group also ends the broadcast.
  return create_group<Group>(
      sorted_group, CollectiveKind::broadcast, Signature::Variant::subgroup, {}, hash_of(0, ranks),
      options,
      [sorted_group, members = members_->with_peers(peers)](std::span<const GroupRequest> all) {
        return Call::child(sorted_group, members, context_from(all.front()));
      });
}

}  // namespace antiphon
