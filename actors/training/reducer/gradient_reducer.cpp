#include <antiphon/coroutine.hpp>
#include <antiphon/gradient_reducer.hpp>

#include "actors/training/bad_alloc.hpp"
#include "actors/training/reducer/reducer.hpp"

#include <utility>

namespace antiphon {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the released signature
Future<GradientReducer> GradientReducer::create(Group group, std::vector<Parameter> parameters,
                                                ReducerOptions options) try {
  const auto wrap =
      [](Future<std::unique_ptr<detail::Reducer>> created) -> Future<GradientReducer> {
    co_return GradientReducer(co_await created);
  };
  return wrap(detail::Reducer::create(group, std::move(parameters), std::move(options)));
} catch (...) {
  std::rethrow_exception(current_failure("GradientReducer::create"));
}

GradientReducer::GradientReducer(std::unique_ptr<detail::Reducer> reducer) noexcept
    : reducer_(std::move(reducer)) {}
GradientReducer::GradientReducer(GradientReducer&&) noexcept = default;
GradientReducer& GradientReducer::operator=(GradientReducer&&) noexcept = default;
GradientReducer::~GradientReducer() = default;

detail::Reducer& GradientReducer::reducer() const {
  if (!reducer_) {
    detail::throw_misuse("GradientReducer", "it has been moved from");
  }
  return *reducer_;
}

Buffer GradientReducer::gradient(std::size_t parameter) const {
  return reducer().gradient(parameter);
}
void GradientReducer::zero_gradients() {
  translate_bad_alloc("GradientReducer::zero_gradients", [&] { reducer().zero_gradients(); });
}
void GradientReducer::set_loss_scale(double scale) { reducer().set_loss_scale(scale); }
double GradientReducer::loss_scale() const { return reducer().loss_scale(); }

void GradientReducer::mark_ready(std::size_t parameter) {
  reducer().mark("GradientReducer::mark_ready", parameter, /*was_used=*/true);
}
void GradientReducer::mark_unused(std::size_t parameter) {
  reducer().mark("GradientReducer::mark_unused", parameter, /*was_used=*/false);
}

GradientReducer::NoSync GradientReducer::no_sync() { return NoSync(reducer()); }
GradientReducer::NoSync::NoSync(detail::Reducer& reducer) : reducer_(reducer) {
  reducer_.begin_no_sync();
}
GradientReducer::NoSync::~NoSync() { reducer_.end_no_sync(); }

Future<StepSummary> GradientReducer::finish_step() { return reducer().finish_step(); }
Future<void> GradientReducer::after_update() { return reducer().after_update(); }
void GradientReducer::abort(std::string_view reason) { reducer().abort(reason); }
Future<void> GradientReducer::join() { return reducer().join(); }
Future<void> GradientReducer::regroup(const Group& group) { return reducer().regroup(group); }

std::uint64_t GradientReducer::steps() const { return reducer().steps(); }
std::size_t GradientReducer::bucket_count() const { return reducer().bucket_count(); }

std::vector<std::byte> GradientReducer::save_state() const {
  return translate_bad_alloc("GradientReducer::save_state", [&] { return reducer().save_state(); });
}
void GradientReducer::load_state(std::span<const std::byte> saved) {
  translate_bad_alloc("GradientReducer::load_state", [&] { reducer().load_state(saved); });
}

}  // namespace antiphon
