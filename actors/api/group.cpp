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
struct Application {
  std::uint64_t number;  ///< Unique in the job. That of a new group's rank 0 names the group.
  std::int64_t color;
  std::int64_t key;
};

/// No `int` has this value.
constexpr std::int64_t no_color = std::int64_t{1} << 32U;

Context context_named_by(const Application& first) noexcept {
  return mix(child_context(world_context), first.number);
}

/// Gathers all ranks' applications, or with `CollectiveKind::broadcast` spreads that of rank 0
/// alone. The future gets what `found(applications)` returns.
template <class T, class Found>
Future<T> found_group(const Group& group, CollectiveKind kind, Signature::Variant variant,
                      Application own, std::uint64_t digest, const CallOptions& options,
                      Found found) {
  return Call::collective<T>(group, kind, variant, options, [&](CollectiveOperation& collective) {
    own.number = detail::runtime_of(collective).unique_number();
    const int blocks = kind == CollectiveKind::all_gather ? group.size() : 1;
    const auto all = std::make_shared<std::vector<Application>>(blocks, own);
    const Application& brought = (*all)[blocks > 1 ? static_cast<std::size_t>(group.rank()) : 0];
    collective.signature.digest = digest;
    collective.operands = internal_operands(kind, brought, *all, blocks);
    collective.sequel = [all, found = std::move(found)](CollectiveOperation& finished) {
      store_value<T>(finished, found(*all));
      return false;
    };
  });
}

/// The group of those of `parent`'s ranks that gave `color`.
Group group_of_color(const Group& parent, const Members& team, std::span<const Application> all,
                     std::int64_t color) {
  std::vector<std::pair<std::int64_t, int>> order;
  for (int rank = 0; const Application& application : all) {
    if (application.color == color) {
      order.emplace_back(application.key, rank);
    }
    ++rank;
  }
  std::ranges::sort(order);
  std::vector<int> peers(order.size());
  std::ranges::transform(order, peers.begin(), [&](auto entry) { return team.peer(entry.second); });
  return Call::child(parent, team.with_members(std::move(peers)),
                     context_named_by(all[static_cast<std::size_t>(order.front().second)]));
}

/// The peers of `ranks`, which are a group that this rank belongs to.
std::vector<int> checked_members(const std::vector<int>& ranks, const Members& team) {
  std::vector<int> sorted = ranks;
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    refuse_argument("`ranks` has rank {} twice", *twice);
  }
  std::vector<int> peers;
  for (const int rank : ranks) {
    check_rank("ranks", rank, team.size());
    peers.push_back(team.peer(rank));
  }
  if (!std::ranges::binary_search(sorted, team.rank())) {
    refuse_argument("`ranks` lacks the caller, rank {}; only members call it", team.rank());
  }
  return peers;
}

std::uint64_t hash_of(std::uint64_t hash, const std::vector<int>& ranks) noexcept {
  for (const int rank : ranks) {
    hash = mix(hash, static_cast<std::uint64_t>(rank));
  }
  return hash;
}

}  // namespace

Group::Group(std::shared_ptr<detail::RuntimeState> engine) noexcept
    : runtime_(std::move(engine)),
      members_(runtime_->world()),
      success_(runtime_->success()),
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
  return found_group<Group>(*this, CollectiveKind::all_gather, Signature::Variant::split,
                            {0, color, key}, 0, options,
                            [parent = *this, color](std::span<const Application> all) {
                              return group_of_color(parent, *parent.members_, all, color);
                            });
}

Future<std::optional<Group>> Group::split(std::optional<int> color, int key,
                                          const CallOptions& options) const {
  return found_group<std::optional<Group>>(
      *this, CollectiveKind::all_gather, Signature::Variant::split,
      {0, color ? *color : no_color, key}, 0, options,
      [parent = *this, color](std::span<const Application> all) {
        return color ? std::optional(group_of_color(parent, *parent.members_, all, *color))
                     : std::nullopt;
      });
}

Future<Group> Group::duplicate(const CallOptions& options) const {
  return found_group<Group>(
      *this, CollectiveKind::broadcast, Signature::Variant::duplicate, {}, 0, options,
      [parent = *this](std::span<const Application> all) {
        const Members& team = *parent.members_;
        return Call::child(parent, team.with_members({team.peers().begin(), team.peers().end()}),
                           context_named_by(all.front()));
      });
}

Future<Group> Group::subgroup(const std::vector<int>& ranks, const CallOptions& options) const {
  std::vector<int> peers;
  try {
    peers = named("subgroup", [&] { return checked_members(ranks, *members_); });
  } catch (const Error& error) {
    return make_failed_future<Group>(error);
  }
  // They meet in an order that all have, so that lists that differ only in theirs are a mismatch.
  std::vector<int> sorted = ranks;
  std::ranges::sort(sorted);
  Group meeting =
      Call::child(*this, members_->with_members(checked_members(sorted, *members_), sorted),
                  hash_of(child_context(context_) + 1, sorted));
  meeting.base_context_ = base_context_;  // So that it ends with an abort of this group.
  return found_group<Group>(
      meeting, CollectiveKind::broadcast, Signature::Variant::subgroup, {}, hash_of(0, peers),
      options, [meeting, team = members_->with_members(peers)](std::span<const Application> all) {
        return Call::child(meeting, team, context_named_by(all.front()));
      });
}

}  // namespace antiphon
