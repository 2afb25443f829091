#include "sequence.hpp"

#include <algorithm>
#include <utility>

namespace antiphon::torch_backend {

// The program's keys count up from 1. The keys for parts count down from the largest key. Callbacks
// use keys nested under key 0.

Group Sequence::key_for_parts(std::uint64_t number) const { return group.keyed(~number); }

Group Sequence::key_for_program(std::uint64_t number) const { return group.keyed(number); }

std::shared_ptr<Sequence> Sequence::for_callbacks(std::uint64_t number) const {
  return std::make_shared<Sequence>(*this, group.keyed(0).keyed(number));
}

std::shared_ptr<Sequence> Sequence::for_hook_call(std::uint64_t number) const {
  return std::make_shared<Sequence>(*this, group.keyed(0).keyed(0).keyed(number));
}

CallbackScope::CallbackScope(std::uint64_t number) : hook_call_(std::make_shared<HookCall>()) {
  hook_call_->number = number;
}

CallbackScope CallbackScope::with(std::shared_ptr<Sequence> sequence) const {
  CallbackScope scope = *this;
  std::erase_if(scope.sequences_, [&](const auto& each) { return each->main == sequence->main; });
  scope.sequences_.push_back(std::move(sequence));
  return scope;
}

std::shared_ptr<Sequence> CallbackScope::sequence(const std::shared_ptr<Sequence>& main) const {
  const auto is_of_group = [&](const auto& each) { return each->main == main->main; };
  if (const auto found = std::ranges::find_if(sequences_, is_of_group); found != sequences_.end()) {
    return *found;
  }
  if (!hook_call_) {
    return main;
  }
  const std::scoped_lock lock(hook_call_->mutex);
  Sequences& made = hook_call_->sequences;
  const auto found = std::ranges::find_if(made, is_of_group);
  return found != made.end() ? *found : made.emplace_back(main->for_hook_call(hook_call_->number));
}

CallbackScope& CallbackScope::current() noexcept {
  thread_local CallbackScope scope;
  return scope;
}

}  // namespace antiphon::torch_backend
