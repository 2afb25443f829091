#include "collective_call.hpp"

#include <cstring>

namespace antiphon::torch_backend {
namespace {

/// Starts the parts on their key. A small all-reduce takes the call's place in the group's order,
/// and fails if another rank has made a different call.
Future<void> start_parts(const CollectiveCall& call, const Operation& collective) {
  const Sequence& sequence = *collective.sequence;
  const Group key = sequence.key_for_parts(collective.number).with_timeout(*call.options.timeout);
  Future<void> parts = call.function(key, call.options);
  return sequence.group
      .all_reduce(std::vector<std::uint8_t>(*call.part_count), ReduceOp::BXOR, call.options)
      .then_result([key, parts = std::move(parts)](const auto& matched) mutable {
        if (!matched) {
          key.abort(matched.error().reason());
        }
        return std::move(parts);
      });
}

}  // namespace

CollectiveCall CollectiveCall::in_parts(
    std::size_t count, const std::function<Future<void>(const Group&, std::size_t)>& start_part) {
  CollectiveCall call([count, start_part](const Group& key, const CallOptions&) {
    std::vector<Future<void>> futures(count);
    for (std::size_t index = 0; index < count; ++index) {
      futures[index] = start_part(key, index);
    }
    return when_all(std::move(futures));
  });
  call.part_count = count;
  return call;
}

Future<void> CollectiveCall::start(const Operation& collective) const {
  const Group& group = collective.sequence->group;
  const auto refuse = [&](ErrorCode code, const std::string& reason) {
    return group.refuse(Error(code, std::strchr(collective.title, ':') + 1, reason));
  };
  try {
    if (failure) {
      std::rethrow_exception(failure);
    }
    return part_count ? start_parts(*this, collective) : function(group, options);
  } catch (const Error& error) {
    return refuse(error.code(), error.reason());
  } catch (const c10::Error& error) {
    return refuse(ErrorCode::invalid_argument, error.what_without_backtrace());
  } catch (const std::exception& error) {
    return refuse(ErrorCode::exception, error.what());
  }
}

}  // namespace antiphon::torch_backend
