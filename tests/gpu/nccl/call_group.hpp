#pragma once

#include "tests/gpu/nccl/arithmetic.hpp"
#include "transport/nccl/launch_task.hpp"

namespace test::fake_nccl {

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

/// One rank's calls between ncclGroupStart and ncclGroupEnd. It computes the payload for each peer,
/// and the outputs from the peers' payloads.
class CallGroup {
 public:
  CallGroup(int rank, int size) noexcept : rank_(rank), size_(size) {}

  /// Checks the call's arguments, whose addresses must be host addresses.
  void add(Call call);

  /// For each peer that takes part, a description of the shared calls. The peer's description must
  /// be equal.
  [[nodiscard]] std::map<int, std::string> signatures() const;
  /// Reads the inputs. The result includes a payload for this rank.
  [[nodiscard]] Payloads pack() const;
  /// Writes the outputs.
  void unpack(const Payloads& payloads) const;
  /// Fills the outputs with garbage.
  void corrupt_outputs() const;

 private:
  [[nodiscard]] std::size_t input_bytes(const Call& call) const;
  [[nodiscard]] std::size_t output_bytes(const Call& call) const;

  int rank_;
  int size_;
  std::vector<Call> calls_;
};

}  // namespace test::fake_nccl
