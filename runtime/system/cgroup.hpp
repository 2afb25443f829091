#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace antiphon {

/// The limits of a process's control groups, v1 or v2, and of all their visible ancestors. A limit
/// that cannot be read counts as absent. Thread-safe.
class Cgroup {
 public:
  /// Finds the groups through `root`/proc/self. Only tests pass another root than "/".
  explicit Cgroup(const std::filesystem::path& root);

  /// The groups that this process was in at the first call.
  static const Cgroup& of_this_process();

  /// Whether the process can use `bytes` more memory without exceeding a limit. Memory that the
  /// kernel can reclaim, such as the page cache, counts as free.
  [[nodiscard]] bool has_memory_for(std::uint64_t bytes) const;
  /// The smallest CPU quota, in processors, or infinity.
  [[nodiscard]] double cpu_quota() const;

 private:
  struct Group {
    std::filesystem::path folder;
    bool is_v2;
  };

  static std::vector<Group> find_groups(const std::filesystem::path& root, const char* controller);

  std::vector<Group> memory_groups_;
  std::vector<Group> cpu_groups_;
};

}  // namespace antiphon
