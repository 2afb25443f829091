#pragma once

#include "actors/gpu/gpu_call.hpp"
#include "actors/nccl/terms.hpp"
#include "transport/nccl/launcher.hpp"

#include <map>
#include <unordered_map>

namespace antiphon {

/// A rank's communicators. One that has been aborted is never used again: its clique goes on to the
/// next *generation*, and a launch is of the latest that any member has come to.
class Communicators {
 public:
  explicit Communicators(std::shared_ptr<CompletionPool> pool) noexcept : pool_(std::move(pool)) {}

  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators();

  /// Whether this rank may launch on `gpu`. In one process only the first to ask may, since the
  /// launches of two would have no common order. The answer never changes.
  [[nodiscard]] bool claim(Gpu& gpu) noexcept;

  [[nodiscard]] std::uint32_t generation_of(std::uint64_t clique) const noexcept;
  [[nodiscard]] std::shared_ptr<nccl::Communicator> find_or_add(const Terms& terms,
                                                                const GpuCall& call);
  /// Only after a `find_or_add`.
  [[nodiscard]] nccl::Launcher& launcher() const noexcept { return *launcher_; }

  /// Aborts those of `clique` up to `generation`. Returns false if that had been done.
  bool retire(std::uint64_t clique, std::uint32_t generation);
  /// Aborts those that `peer` is in, which no launch can use any more.
  void retire_those_of(int peer);
  /// Aborts those of the groups that this rank has let go of.
  void sweep();

 private:
  struct Name {
    std::uint64_t clique;
    std::uint32_t generation;
    std::uint64_t gpus;

    friend auto operator<=>(const Name&, const Name&) = default;
  };

  struct Entry {
    std::weak_ptr<const Members> team;
    std::shared_ptr<nccl::Communicator> communicator;
  };

  template <class Predicate>
  void abort_if(Predicate predicate);

  std::shared_ptr<CompletionPool> pool_;
  /// Of the cliques that are past their first. An entry stays for good.
  std::unordered_map<std::uint64_t, std::uint32_t> generations_;
  std::map<Name, Entry> entries_;
  std::map<Gpu*, bool> claims_;
  std::unique_ptr<nccl::Launcher> launcher_;
};

}  // namespace antiphon
