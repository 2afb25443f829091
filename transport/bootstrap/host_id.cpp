#include "transport/bootstrap/host_id.hpp"

#include "runtime/system/settings.hpp"

#include <asio/ip/host_name.hpp>

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

namespace antiphon {

HostId HostId::of_this_process() {
  std::string machine;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), machine);
  if (machine.empty()) {
    machine = asio::ip::host_name();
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
