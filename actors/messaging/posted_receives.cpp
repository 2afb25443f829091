#include "actors/messaging/posted_receives.hpp"

#include <algorithm>

namespace antiphon {
namespace {

template <class Visit>
void for_each_pattern(const ReceiveOperation& receive, Visit visit) {
  if (receive.from.any()) {
    visit(Pattern{receive.context, Pattern::any_rank, receive.tag});
  }
  for (const int source : receive.from.ranks()) {
    visit(Pattern{receive.context, source, receive.tag});
  }
}

}  // namespace

std::size_t PostedReceives::kind_of(const Pattern& pattern) noexcept {
  return (pattern.source == Pattern::any_rank ? 2U : 0U) + (pattern.tag.tag() ? 0U : 1U);
}

void PostedReceives::add(const Receive& receive) {
  const bool is_new = receive->serial == posted_;
  receive->places.clear();
  ++version_;
  const auto is_later = [&](const Receive& other) { return other->serial > receive->serial; };
  for_each_pattern(*receive, [&](const Pattern& pattern) {
    ReceiveQueue& queue = queues_[pattern];
    const auto place = is_new ? queue.end() : std::ranges::find_if(queue, is_later);
    receive->places.push_back(queue.insert(place, receive));
    ++kind_counts_[kind_of(pattern)];
  });
}

void PostedReceives::remove(const ReceiveOperation& receive) {
  ++version_;
  auto place = receive.places.begin();
  for_each_pattern(receive, [&](const Pattern& pattern) {
    const auto queue = queues_.find(pattern);
    queue->second.erase(*place++);
    if (queue->second.empty()) {
      queues_.erase(queue);
    }
    --kind_counts_[kind_of(pattern)];
  });
}

PostedReceives::Receive PostedReceives::first_match(Context context, int source, Tag tag) const {
  const Receive* first = nullptr;
  for (const Pattern& pattern :
       {Pattern{context, source, tag}, Pattern{context, source, any_tag},
        Pattern{context, Pattern::any_rank, tag}, Pattern{context, Pattern::any_rank, any_tag}}) {
    const auto queue = kind_counts_[kind_of(pattern)] > 0 ? queues_.find(pattern) : queues_.end();
    if (queue != queues_.end() &&
        (first == nullptr || queue->second.front()->serial < (*first)->serial)) {
      first = &queue->second.front();
    }
  }
  return first != nullptr ? *first : nullptr;
}

bool PostedReceives::waits_for(Context context, int source, TagFilter tag) const {
  return queues_.contains({context, source, tag}) ||
         queues_.contains({context, Pattern::any_rank, tag});
}

std::vector<PostedReceives::Receive> PostedReceives::all() const {
  std::vector<Receive> receives;
  for (const auto& [pattern, queue] : queues_) {
    receives.insert(receives.end(), queue.begin(), queue.end());
  }
  std::ranges::sort(receives, {}, [](const Receive& receive) { return receive->serial; });
  receives.erase(std::ranges::unique(receives).begin(), receives.end());
  return receives;
}

}  // namespace antiphon
