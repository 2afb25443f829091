#pragma once

#include <antiphon/detail/rpc_types.hpp>
#include <antiphon/export.hpp>
#include <antiphon/store.hpp>

#include <memory>
#include <string>

namespace antiphon {

class JoinServer;

namespace detail {
class RuntimeState;
}

/// A TCP port for newcomers and for a service's clients; see `Runtime::listen`. Newcomers wait
/// there until this rank's next `Group::regroup` admits them. Admitted ranks and connected clients
/// no longer need the port.
class ANTIPHON_API Listener {
 public:
  /// For the library; programs call `Runtime::listen`.
  Listener(std::shared_ptr<detail::RuntimeState> runtime_state, std::shared_ptr<JoinServer> server,
           std::string address) noexcept;
  Listener(Listener&&) noexcept;
  Listener& operator=(Listener&& other) noexcept;
  /// Closes the port.
  ~Listener();

  /// What to pass to `Runtime::join_job` or `Runtime::connect`, such as "10.0.0.1:7000". If the
  /// port is open on all addresses, this is the one at which other ranks reach this rank.
  [[nodiscard]] const std::string& address() const noexcept { return address_; }

  /// Adds `address()` to the job's list in `store`, where `Runtime::join_job` can find it. It calls
  /// the store on this thread, and passes on what that throws.
  void publish(Store& store) const;

  /// Starts a server for the clients that connect to this port. A listener has one server at a
  /// time, and must stay open for as long as clients are to connect. Needs antiphon/rpc.hpp. Throws
  /// `Error`.
  [[nodiscard]] rpc::Server serve(const rpc::ServerOptions& options) const&;
  [[nodiscard]] rpc::Server serve() const&;
  /// A temporary listener would close its port at once. Name the listener first.
  void serve(const rpc::ServerOptions& options) const&& = delete;
  void serve() const&& = delete;

  /// Closes the port. The newcomers that are waiting try their other addresses.
  void close() noexcept;

 private:
  std::shared_ptr<detail::RuntimeState> runtime_;
  std::shared_ptr<JoinServer> server_;
  std::string address_;
};

}  // namespace antiphon
