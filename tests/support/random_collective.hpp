#pragma once

#include "tests/support/reference.hpp"

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace test {

enum class Kind : std::uint8_t {
  broadcast,
  all_reduce,
  reduce,
  scan,
  exclusive_scan,
  // The following collectives have a block for each rank.
  reduce_scatter,
  all_gather,
  gather,
  scatter,
  all_to_all,
};
inline constexpr int kind_count = 10;

/// A collective with random arguments, and its expected result. Ranks that construct it from equal
/// generators get the same collective. Types, reductions, counts and the form of blocks vary
/// between collectives. Strides, and whether the call is in place, also vary between ranks.
class RandomCollective {
 public:
  /// Returns zeroed memory, which peers can read if `shared`.
  using Allocate = std::function<std::span<std::byte>(std::size_t bytes, bool shared)>;

  /// Copies memory to a device, and returns the copy. The caller must copy the result back.
  using Upload = std::function<antiphon::Buffer(std::span<std::byte>)>;

  /// One rank's buffers, their expected contents, and its future.
  struct Part {
    std::span<std::byte> input;
    std::span<std::byte> output;  ///< The same memory as `input` if the call is in place.
    Data expected_input;          ///< Includes the gaps between strided elements.
    Data expected_output;
    antiphon::Future<void> future;
  };

  /// No block has more than `max_count` elements.
  RandomCollective(std::mt19937_64& random, Kind kind, int size, std::size_t max_count);

  void issue(const antiphon::Group& group, const Allocate& allocate, const Upload& upload = {});
  Part& part(int rank) { return parts_[static_cast<std::size_t>(rank)]; }
  /// Whether the output is right, and nothing else has changed.
  [[nodiscard]] bool is_right(int rank);
  [[nodiscard]] std::string describe() const;

 private:
  enum class Form : std::uint8_t { even, counted, listed };
  class Array;
  struct Operand;

  [[nodiscard]] std::vector<std::size_t> counts_of(int rank, bool output) const;
  [[nodiscard]] Data block_of(int rank, int block) const;
  /// Empty if the collective must leave the output of `rank` unchanged.
  [[nodiscard]] std::optional<Data> result_for(int rank) const;
  [[nodiscard]] antiphon::Future<void> call(const antiphon::Group& group, const Operand& output,
                                            const Operand& input, bool names_one_buffer) const;

  Kind kind_;
  int size_;
  Reduction reduction_;
  int root_;
  Form form_;
  bool shared_;
  bool symmetric_;  ///< The counts are symmetric, so an all-to-all can be in place.
  std::uint64_t seed_;
  /// `counts_[from][to]` elements go from one rank to another. The rows differ only in an
  /// all-to-all.
  std::vector<std::vector<std::size_t>> counts_;
  std::vector<Data> inputs_;
  std::vector<Part> parts_;
};

}  // namespace test
