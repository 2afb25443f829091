#include "runtime/system/cgroup.hpp"

#include "runtime/system/text.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>

namespace antiphon {
namespace {

namespace fs = std::filesystem;

bool lists_controller(const std::string& list, const std::string& controller) {
  return (',' + list + ',').find(',' + controller + ',') != std::string::npos;
}

/// mountinfo writes white space and backslashes in a path as octal escapes, such as \040.
fs::path unescape_mount_path(std::string text) {
  for (std::size_t at = 0; (at = text.find('\\', at)) != std::string::npos; ++at) {
    text.replace(at, 4, 1,
                 static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return text;
}

/// The process's group in the v2 hierarchy, or in the v1 hierarchy of `controller`.
fs::path own_group(const fs::path& root, bool is_v2, const std::string& controller) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string list;
  std::string group;
  while (std::getline(file, id, ':') && std::getline(file, list, ':') &&
         std::getline(file, group)) {
    if (is_v2 ? id == "0" : lists_controller(list, controller)) {
      return group;
    }
  }
  return {};
}

/// The word at `index` in a file, as a number. "max" and -1 mean no limit, and give nothing.
std::optional<std::uint64_t> read_cgroup_number(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  std::string word;
  for (int skipped = 0; skipped <= index; ++skipped) {
    file >> word;
  }
  return file ? parse_number<std::uint64_t>(word) : std::nullopt;
}

std::uint64_t reclaimable_bytes(const fs::path& folder, bool is_v2) {
  const std::string prefix = is_v2 ? "" : "total_";  // In v1, only these include the descendants.
  std::ifstream file(folder / "memory.stat");
  std::uint64_t total = 0;
  std::uint64_t bytes = 0;
  for (std::string name; file >> name >> bytes;) {
    if (name == prefix + "active_file" || name == prefix + "inactive_file" ||
        name == "slab_reclaimable") {
      total += bytes;
    }
  }
  return total;
}

}  // namespace

Cgroup::Cgroup(const fs::path& root)
    : memory_groups_(find_groups(root, "memory")), cpu_groups_(find_groups(root, "cpu")) {}

const Cgroup& Cgroup::of_this_process() {
  static const Cgroup& own = *new Cgroup("/");  // Never destroyed: a static runtime may outlive it.
  return own;
}

std::vector<Cgroup::Group> Cgroup::find_groups(const fs::path& root, const char* controller) {
  std::vector<Group> groups;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE MOUNTED_GROUP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::size_t type = line.find(" - cgroup");
    const bool is_v2 = line.find(" - cgroup2 ") != std::string::npos;
    if (type == std::string::npos ||
        !(is_v2 || lists_controller(line.substr(line.rfind(' ') + 1), controller))) {
      continue;
    }
    std::string skipped;
    std::string mounted_group;
    std::string mount_point;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mounted_group >> mount_point;
    // A container often mounts only its own part of the hierarchy.
    const fs::path below =
        own_group(root, is_v2, controller).lexically_relative(unescape_mount_path(mounted_group));
    if (below.empty() || *below.begin() == "..") {
      continue;
    }
    groups.push_back({root / unescape_mount_path(mount_point).relative_path(), is_v2});
    for (const fs::path& name : below == "." ? fs::path() : below) {
      groups.push_back({groups.back().folder / name, is_v2});
    }
  }
  return groups;
}

bool Cgroup::has_memory_for(std::uint64_t bytes) const {
  return std::ranges::all_of(memory_groups_, [bytes](const Group& group) {
    const auto limit =
        read_cgroup_number(group.folder / (group.is_v2 ? "memory.max" : "memory.limit_in_bytes"));
    // Without a limit, v1 shows a number just below 2^63.
    if (!limit || *limit >= std::uint64_t{1} << 62U) {
      return true;
    }
    const auto usage = read_cgroup_number(
        group.folder / (group.is_v2 ? "memory.current" : "memory.usage_in_bytes"));
    const std::uint64_t needed = usage.value_or(0) + bytes;
    return bytes <= *limit &&
           (needed <= *limit || needed - *limit <= reclaimable_bytes(group.folder, group.is_v2));
  });
}

double Cgroup::cpu_quota() const {
  double least = std::numeric_limits<double>::infinity();
  for (const auto& [folder, is_v2] : cpu_groups_) {
    const auto quota = read_cgroup_number(folder / (is_v2 ? "cpu.max" : "cpu.cfs_quota_us"));
    const auto period = is_v2 ? read_cgroup_number(folder / "cpu.max", 1)
                              : read_cgroup_number(folder / "cpu.cfs_period_us");
    if (quota && period > 0U) {
      least = std::min(least, static_cast<double>(*quota) / static_cast<double>(*period));
    }
  }
  return least;
}

}  // namespace antiphon
