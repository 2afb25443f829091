#pragma once

#include "python/src/bindings.hpp"

#include <span>

// Conversions of the library's values to the package's Python classes.

namespace antiphon::rpc {
struct Peer;
struct CallStatistics;
struct Statistics;
}  // namespace antiphon::rpc

namespace antiphon::ps {
class Worker;
struct ShardStatistics;
}  // namespace antiphon::ps

namespace antiphon::python {

nb::object to_python(const Error& error);
nb::object to_python(const Group& group);
nb::object to_python(const LostRank& lost);
nb::object to_python(const Decision& decision);
nb::object to_python(const RegroupResult& result);
inline nb::object to_python(std::uint64_t number) { return nb::int_(number); }
nb::object to_python(const Status& status);
nb::object to_python(const Envelope& envelope);
nb::object to_python(Message received);
nb::object to_python(const StepSummary& summary);
nb::object to_python(const Counters& counters);
nb::object to_python(const OperationRecord& record);
// In rpc.cpp.
nb::object to_python(const rpc::Peer& peer);
nb::object to_python(const rpc::CallStatistics& calls);
nb::object to_python(const rpc::Statistics& statistics);
// In parameter_server.cpp.
nb::object to_python(const ps::Worker& worker);
nb::object to_python(const ps::ShardStatistics& shard);

template <class T>
nb::object to_python(std::optional<T> value) {
  return value ? to_python(std::move(*value)) : nb::none();
}

template <class T>
nb::object to_python(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) {
    list.append(to_python(value));
  }
  return list;
}

/// A view of a contiguous `buffer`, which keeps `owner` alive. The view is a NumPy array, except
/// for bf16 and on a GPU, where it is an object with DLPack.
nb::object export_array(const Buffer& buffer, nb::handle owner, std::span<const std::size_t> shape);
/// A flat view. It is an array of bytes if the elements are not numbers.
nb::object export_array(const Buffer& buffer, nb::handle owner);

/// A Python object that owns `value`.
template <class T>
nb::capsule owner_of(T* value) {
  return {value, [](void* owned) noexcept { delete static_cast<T*>(owned); }};
}

}  // namespace antiphon::python
