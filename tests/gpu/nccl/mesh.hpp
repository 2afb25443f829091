#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace test::fake_nccl {

using Data = std::vector<std::byte>;
/// A payload for each rank.
using Payloads = std::map<int, Data>;

/// A local socket between each two ranks of a communicator, which may be in different processes.
class Mesh {
 public:
  /// `name` is the same on all ranks, and unique to this mesh.
  Mesh(std::string name, int rank, int size);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh();

  /// Makes progress without blocking. Returns whether there is a socket to every other rank.
  [[nodiscard]] bool connect();
  /// Exchanges one payload with each rank in `payloads`. Returns nothing if a peer has closed its
  /// socket, or if `is_aborted`.
  [[nodiscard]] std::optional<Payloads> exchange(const Payloads& payloads,
                                                 const std::atomic<bool>& is_aborted) const;
  void shut_down() const noexcept;

 private:
  std::string name_;
  int rank_;
  std::vector<int> listeners_;  ///< One for each higher rank.
  std::vector<int> sockets_;
};

}  // namespace test::fake_nccl
