#include "transport/bootstrap/listener_list.hpp"

#include "transport/bootstrap/store_rendezvous.hpp"

#include <set>

namespace antiphon {
namespace {

std::string listener_key(const std::string& job_name, int index) {
  return listeners_prefix(job_name) + std::to_string(index);
}

/// The first index without a value, by doubling and then bisecting.
int count_listeners(Store& store, const std::string& job_name) {
  int count = 0;
  int step = 1;
  const auto has = [&](int index) { return store.get(listener_key(job_name, index)).has_value(); };
  for (; step < (1 << 30) && has(count + step - 1); step *= 2) {
    count += step;
  }
  for (step /= 2; step > 0; step /= 2) {
    count += has(count + step - 1) ? step : 0;
  }
  return count;
}

}  // namespace

std::string listeners_prefix(const std::string& job_name) {
  return StoreKeys(job_name).prefix + "listeners/";
}

void publish_listener(Store& store, const std::string& job_name, const std::string& address) {
  for (int index = count_listeners(store, job_name);
       !store.insert(listener_key(job_name, index), address);) {
    ++index;
  }
}

std::vector<SocketAddress> read_listeners(Store& store, const std::string& job_name) {
  std::vector<SocketAddress> addresses;
  std::set<std::string> seen;
  for (int index = count_listeners(store, job_name); index-- > 0;) {
    const std::string text = store.get(listener_key(job_name, index)).value_or("");
    if (const auto address = split_host_and_port(text); address && seen.insert(text).second) {
      addresses.push_back(*address);
    }
  }
  return addresses;
}

}  // namespace antiphon
