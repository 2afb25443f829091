#pragma once

#include <antiphon/export.hpp>

#include <optional>
#include <string>

namespace antiphon {

/// A key-value store that all ranks of a job can reach, through which they find each other: pass
/// one in `RuntimeOptions::store`. Rank 0 makes up a secret that travels through it. If strangers
/// can read the store, set `RuntimeOptions::secret` too, which never does.
///
/// It is called only during `launch`, on that thread, and what it throws fails `launch`. Whatever
/// serves it must last until every rank's `launch` has returned. Keys are text that begins with
/// "antiphon/" and the job's name; values are any bytes.
class ANTIPHON_API Store {
 public:
  virtual ~Store() = default;

  /// Sets `key` unless it has a value, atomically. Returns whether it did.
  virtual bool insert(const std::string& key, const std::string& value) = 0;
  /// The value of `key`, if it has one by now. It does not wait for one.
  virtual std::optional<std::string> get(const std::string& key) = 0;

  /// The IP address by which this process reaches the store, and at which the other ranks will
  /// look for it. If empty, that of the default route's interface is used.
  virtual std::string local_address() { return {}; }
};

}  // namespace antiphon
