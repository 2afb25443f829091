#include "transport/bootstrap/host_id.hpp"

#include "runtime/system/settings.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <fstream>

namespace antiphon {

HostId HostId::of_this_process() {
  std::string machine;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), machine);
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (machine.empty() && gethostname(name.data(), HOST_NAME_MAX) == 0) {
    machine = name.data();
  }
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return {machine, std::to_string(network.st_ino), std::to_string(geteuid()),
          environment("ANTIPHON_HOST_ID").value_or("")};
}

std::string HostId::describe_difference(const HostId& other) const {
  return machine != other.machine   ? "is on another host"
         : network != other.network ? "is in another network namespace"
         : user != other.user       ? "belongs to another user"
         : label != other.label     ? "counts as being on another host (ANTIPHON_HOST_ID)"
                                    : "";
}

}  // namespace antiphon
