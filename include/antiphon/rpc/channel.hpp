#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/detail/rpc_types.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/message.hpp>
#include <antiphon/options.hpp>
#include <antiphon/parts.hpp>
#include <antiphon/rpc/request.hpp>
#include <antiphon/rpc/statistics.hpp>
#include <antiphon/timeout.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace antiphon::detail {
class ChannelState;
}

namespace antiphon::rpc {

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp
/// The settings of `Runtime::connect`.
struct ChannelOptions {
  /// What the server calls this client, in `Request::peer` and in its statistics. At most 256
  /// bytes.
  std::string name{};
  /// The server's `ServerOptions::secret`. By default, ANTIPHON_SERVICE_SECRET.
  std::optional<std::string> secret{};
  /// The timeout of a call that gives none. By default, `RuntimeOptions::timeout`.
  std::optional<Timeout> timeout{};
  /// Whether a call waits, until its deadline, for a server that cannot be reached. If false, the
  /// call fails as soon as one attempt to connect has failed.
  bool wait_for_server = true;
};
// NOLINTEND(readability-redundant-member-init)

struct ChannelStatus {
  /// A channel on a group counts as connected from the start.
  bool is_connected = false;
  /// How many times a reconnection has found a new server.
  std::uint64_t restarts = 0;
  /// "shm", "tcp", "mpi" or "self". Empty before the first connection.
  std::string_view transport;
};

/// A client's connection to one server, from `Runtime::connect` or `Group::channel`. It is a cheap,
/// thread-safe handle. The connection closes when the last handle and the last call have gone.
/// After a connection has broken, the next call makes a new one.
///
/// A call has one deadline, which covers connecting, waiting at the server, the handler and the
/// reply. Each failure has an `Error::outcome`. A call is never executed twice: the channel sends
/// it again only if it is certain that no handler has seen it. A server accepts the requests of one
/// channel in the order of the calls.
///
/// The client uses shared memory if the server is on its host and has the same user, and else TCP.
/// The two need not share settings, but must run the same release. While the server cannot be
/// reached, the channel tries again at intervals that grow from 5 to 250 ms. If the connection
/// breaks, the calls that a handler may have seen fail as `CallOutcome::unknown`.
class ANTIPHON_API Channel {
 public:
  /// For the library; programs call `Runtime::connect`.
  explicit Channel(std::shared_ptr<detail::ChannelState> state) noexcept;
  // No move: a handle is never left empty.
  Channel(const Channel&) = default;
  Channel& operator=(const Channel&) = default;
  ~Channel() = default;

  /// Calls `method`, and gives the reply's parts in host memory. Their source is the server's rank,
  /// or `no_rank` for a listener's server. `request` has up to 255 parts, in host or GPU memory;
  /// the library adds one more. Those that it borrows stay in use until the future completes.
  Future<Message> call(Method method, Parts request = {}, const CallOptions& options = {}) const;

  /// The same, but the reply goes straight into `reply`, in host or GPU memory. The handler must
  /// return one part, with the type of `reply` and at most its count, or no part. After a failure,
  /// the contents of `reply` are unspecified.
  Future<Status> call_into(const Buffer& reply, Method method, Parts request = {},
                           const CallOptions& options = {}) const;

  [[nodiscard]] ChannelStatus status() const;
  [[nodiscard]] Statistics statistics() const;

 private:
  std::shared_ptr<detail::ChannelState> state_;
};

}  // namespace antiphon::rpc
