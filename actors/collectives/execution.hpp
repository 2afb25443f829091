#pragma once

#include "actors/kernels/kernel.hpp"
#include "actors/routing/job.hpp"
#include "actors/schedules/schedule.hpp"
#include "runtime/bytes.hpp"

#include <array>
#include <memory>
#include <optional>

namespace antiphon {

/// How an execution reaches its peers.
class Wire {
 public:
  virtual ~Wire() = default;

  /// Returns false if it cannot be done yet.
  virtual bool send(int peer, std::uint64_t segment, Bytes data) = 0;
  /// The next data from `peer` for `segment`, if it is here. It stays until `release`.
  virtual std::optional<Bytes> receive(int peer, std::uint64_t segment) = 0;
  /// Ends the use of what `receive` last gave. Returns false if it turns out not to count.
  virtual bool release(int peer) = 0;
};

/// What a schedule is run on.
struct Operands {
  Bytes input;
  MutableBytes output;
  /// Null if nothing is reduced; the unit is then the byte, and otherwise one real number.
  const Kernel* kernel = nullptr;
  Number factor{1.0};
  int divisor = 1;

  [[nodiscard]] std::size_t unit_bytes(Form form) const noexcept {
    return kernel != nullptr ? kernel->bytes(form) : 1;
  }
  [[nodiscard]] std::size_t units() const noexcept {
    return output.size() / unit_bytes(Form::element);
  }
};

/// How a buffer is cut up. It must be the same on every rank.
struct Pipeline {
  static constexpr std::size_t max_window = 8;

  std::size_t segment_units = 0;
  /// The segments in flight. With their size it bounds the working memory.
  std::size_t window = 1;
};

/// The one executor: runs a schedule for each segment of a buffer. An empty buffer has one too.
class Execution {
 public:
  Execution(const Schedule& schedule, const Operands& operands, const Pipeline& pipeline);

  /// Does the steps that can be done, up to `slice_bytes` of them.
  Progress advance(Wire& wire);
  /// The peer that the oldest segment is waiting for, if it is waiting for one.
  [[nodiscard]] std::optional<int> awaited_peer() const noexcept;

 private:
  /// Works through every `window`th segment.
  struct Cursor {
    std::size_t segment = 0;
    std::size_t step = 0;
  };

  /// The units that a step acts on.
  struct Range {
    std::size_t segment;
    std::size_t begin;  ///< Within the segment.
    std::size_t count;
  };

  [[nodiscard]] Range range_of(std::size_t segment, Piece piece) const noexcept;
  [[nodiscard]] Bytes source(Space space, const Range& range) const noexcept;
  [[nodiscard]] MutableBytes target(Space space, const Range& range) const noexcept;
  bool perform(const Step& step, const Range& range, Wire& wire);
  void take_in(const Step& step, const Range& range, Bytes theirs);

  const Schedule& schedule_;
  Operands operands_;
  std::size_t units_;
  std::size_t segment_units_;
  std::size_t segments_;
  std::size_t window_;
  std::size_t finished_ = 0;
  std::size_t next_cursor_ = 0;
  std::array<Cursor, Pipeline::max_window> cursors_;
  /// The partial space of each segment in flight, if partials do not fit the output.
  std::unique_ptr<std::byte[]> scratch_;
};

}  // namespace antiphon
