#include "launch.hpp"

#include <antiphon/when.hpp>

#include <c10/util/Exception.h>

#include <cstring>
#include <exception>
#include <utility>
#include <vector>

namespace antiphon::torch_backend {

Launch Launch::in_parts(std::size_t parts, std::function<Future<void>(const Group&)> start) {
  const auto start_all = [parts, start = std::move(start)](const Turn& turn) {
    const Group key = turn.sequence->key_for_parts(turn.number).with_timeout(*turn.limit.timeout);
    Future<void> all = start(key);
    return turn.sequence->group
        .all_reduce(std::vector<std::uint8_t>(parts), ReduceOp::BXOR, turn.limit)
        .then_result([key, all = std::move(all)](const auto& taken) mutable {
          if (!taken) {
            key.abort(taken.error().reason());
          }
          return std::move(all);
        });
  };
  return {start_all, /*has_parts=*/true};
}

Launch Launch::one_by_one(std::size_t parts,
                          std::function<Future<void>(const Group&, std::size_t)> start) {
  return in_parts(parts, [parts, start = std::move(start)](const Group& key) {
    std::vector<Future<void>> futures;
    futures.reserve(parts);
    for (std::size_t index = 0; index < parts; ++index) {
      futures.push_back(start(key, index));
    }
    return when_all(std::move(futures));
  });
}

Launch Launch::refusal() {
  return {[failure = std::current_exception()](const Turn&) -> Future<void> {
    std::rethrow_exception(failure);
  }};
}

Future<void> Launch::run(const Turn& turn) const {
  const auto refuse_with = [&](ErrorCode code, const std::string& reason) {
    return turn.sequence->group.refuse(Error(code, std::strchr(turn.title, ':') + 1, reason));
  };
  try {
    return start(turn);
  } catch (const Error& error) {
    return refuse_with(error.code(), error.reason());
  } catch (const c10::Error& error) {
    return refuse_with(ErrorCode::invalid_argument, error.what_without_backtrace());
  } catch (const std::exception& error) {
    return refuse_with(ErrorCode::exception, error.what());
  }
}

}  // namespace antiphon::torch_backend
