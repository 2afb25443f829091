#include "runtime/live_hosts.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace antiphon {
namespace {

struct HostList {
  struct Entry {
    const detail::Host* address;
    std::weak_ptr<detail::Host> host;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
};

/// Never destroyed, since exit handlers and static objects use it in any order.
HostList& host_list() {
  static HostList* list = [] {
    pthread_atfork(nullptr, nullptr, [] { list = new HostList; });
    return new HostList;
  }();
  return *list;
}

// With any other status the process has failed, and its peers should see it as lost.
void finish_hosts(int status, void* /*argument*/) {
  if (status == 0) {
    std::ranges::for_each(live_hosts(), &detail::Host::finish_at_exit);
  }
}

}  // namespace

void add_live_host(const std::shared_ptr<detail::Host>& host) {
  [[maybe_unused]] static const int registered = on_exit(finish_hosts, nullptr);
  const std::scoped_lock lock(host_list().mutex);
  host_list().entries.push_back({host.get(), host});
}

void remove_live_host(const detail::Host& host) noexcept {
  const std::scoped_lock lock(host_list().mutex);
  std::erase_if(host_list().entries, [&](const auto& entry) { return entry.address == &host; });
}

std::vector<std::shared_ptr<detail::Host>> live_hosts() {
  std::vector<std::shared_ptr<detail::Host>> hosts;
  const std::scoped_lock lock(host_list().mutex);
  hosts.reserve(host_list().entries.size());
  for (const HostList::Entry& entry : host_list().entries) {
    if (auto host = entry.host.lock()) {
      hosts.push_back(std::move(host));
    }
  }
  return hosts;
}

}  // namespace antiphon
