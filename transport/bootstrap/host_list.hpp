#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace antiphon {

/// gpu03, gpu04, gpu09 and cpu1, for Slurm's "gpu[03-04,09],cpu1". Empty if the list is malformed,
/// or has more hosts than a job can have ranks.
[[nodiscard]] std::vector<std::string> expand_host_list(std::string_view list);

}  // namespace antiphon
