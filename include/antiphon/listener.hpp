#pragma once

#include <antiphon/export.hpp>
#include <antiphon/store.hpp>

#include <memory>
#include <string>

namespace antiphon {

class JoinServer;

/// A TCP port at which newcomers ask to join the job; see `Runtime::listen`. They wait there until
/// this rank's next `Group::regroup` admits them. Admitted ranks no longer need the port.
class ANTIPHON_API Listener {
 public:
  /// For the library; programs call `Runtime::listen`.
  Listener(std::shared_ptr<JoinServer> server, std::string address) noexcept;
  Listener(Listener&&) noexcept;
  Listener& operator=(Listener&& other) noexcept;
  /// Closes the port.
  ~Listener();

  /// What to pass to `Runtime::join_job`, such as "10.0.0.1:7000". If the port is open on all
  /// addresses, this is the one at which other ranks reach this rank.
  [[nodiscard]] const std::string& address() const noexcept { return address_; }

  /// Adds `address()` to the job's list in `store`, where `Runtime::join_job` can find it. It calls
  /// the store on this thread, and passes on what that throws.
  void publish(Store& store) const;

  /// Closes the port. The newcomers that are waiting try their other addresses.
  void close() noexcept;

 private:
  std::shared_ptr<JoinServer> server_;
  std::string address_;
};

}  // namespace antiphon
