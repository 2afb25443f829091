#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// Expands a Slurm host list: "gpu[03-04,09],cpu1" gives gpu03, gpu04, gpu09 and cpu1. The result
/// is empty if the list is malformed, or has more than `max_ranks` hosts.
[[nodiscard]] std::vector<std::string> expand_host_list(std::string_view list);

}  // namespace antiphon
