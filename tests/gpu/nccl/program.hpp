#pragma once

#include "tests/gpu/nccl/arithmetic.hpp"
#include "transport/nccl/launch_task.hpp"

namespace test::stand_in {

using Kind = antiphon::nccl::Call::Kind;

struct Call {
  Kind kind;
  const std::byte* from;
  std::byte* to;
  std::size_t count;
  Type type;
  Op op = Op::sum;
  int rank = 0;  ///< The root, or the peer.
  /// For a PreMulSum: one number on the device, or a copy of one on the host.
  const std::byte* device_factor = nullptr;
  Data host_factor{};  // NOLINT(readability-redundant-member-init)
};

/// The calls of one group on one rank, as what they send to each peer and make of its answer.
class Program {
 public:
  Program(int rank, int size) noexcept : rank_(rank), size_(size) {}

  /// Checks its arguments. Its addresses are those by which the host knows the memory.
  void add(Call call);

  /// For each peer that it needs, a text that must be equal to that peer's for this rank.
  [[nodiscard]] std::map<int, std::string> signatures() const;
  /// Reads the inputs. There is a parcel for this rank too.
  [[nodiscard]] Parcels pack() const;
  /// Writes the outputs.
  void unpack(const Parcels& parcels) const;
  /// Fills the outputs with garbage.
  void spoil() const;

 private:
  [[nodiscard]] std::size_t input_bytes(const Call& call) const;
  [[nodiscard]] std::size_t output_bytes(const Call& call) const;

  int rank_;
  int size_;
  std::vector<Call> calls_;
};

}  // namespace test::stand_in
