#pragma once

#include <antiphon/future.hpp>

#include "sequence.hpp"

#include <functional>

namespace antiphon::torch_backend {

/// A collective's place in its sequence.
struct Turn {
  std::shared_ptr<const Sequence> sequence;
  std::uint64_t number = 0;
  CallOptions limit;
  const char* title = nullptr;  ///< Such as "antiphon:all_reduce".
};

/// How to give one of torch's collectives to the library. It owns all that it refers to, but for
/// the tensors' memory.
struct Launch {
  /// For one that is a single collective of the library's, `start(group, limit)`.
  template <class Start>
  static Launch single(Start start) {
    return {[start = std::move(start)](const Turn& turn) {
      return start(turn.sequence->group, turn.limit);
    }};
  }
  /// For one that is `parts` collectives, which `start(key)` begins on a key of their own. It takes
  /// one turn even so.
  static Launch in_parts(std::size_t parts, std::function<Future<void>(const Group&)> start);
  /// The same, where each part is `start(key, index)`.
  static Launch one_by_one(std::size_t parts,
                           std::function<Future<void>(const Group&, std::size_t)> start);

  /// For one whose arguments are bad: it fails with the exception that is being handled.
  static Launch refusal();

  /// Starts the collective. If that throws, it still takes its turn, and fails on every rank.
  [[nodiscard]] Future<void> run(const Turn& turn) const;

  std::function<Future<void>(const Turn&)> start;
  bool has_parts = false;
};

}  // namespace antiphon::torch_backend
