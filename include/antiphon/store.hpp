#pragma once

#include <antiphon/export.hpp>

#include <optional>
#include <string>

namespace antiphon {

/// A key-value store through which the ranks of a job find each other. All ranks must be able to
/// reach it. Pass it in `RuntimeOptions::store`. Rank 0 generates a secret and writes it to the
/// store. If others can read the store, set `RuntimeOptions::secret` too, which is never written.
///
/// `launch` calls the store on the calling thread, and never afterwards. If it throws, `launch`
/// fails. The service behind it must run until every rank's `launch` has returned. Keys are text
/// that begins with "antiphon/" and the job's name. Values are arbitrary bytes.
///
/// `Listener::publish` and `Runtime::join_job` can use a store too, and need nothing more of it.
///
/// Each launch on one store needs a `RuntimeOptions::job_name` of its own. The launch's keys can be
/// deleted once every rank's `launch` has returned. The listeners' addresses stay under
/// `antiphon/JOB_NAME/listeners/` until the program deletes them.
class ANTIPHON_API Store {
 public:
  virtual ~Store() = default;

  /// Sets `key` unless it has a value, atomically. Returns whether it did.
  virtual bool insert(const std::string& key, const std::string& value) = 0;
  /// Returns the value of `key`, or nothing if it has none yet. Does not wait.
  virtual std::optional<std::string> get(const std::string& key) = 0;

  /// The local IP address from which this process reaches the store. The other ranks connect to
  /// this rank there. If it is empty, the address of the default route's interface is used.
  virtual std::string local_address() { return {}; }
};

}  // namespace antiphon
