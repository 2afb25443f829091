#pragma once

#include "transport/bootstrap/tcp_rendezvous.hpp"
#include "transport/tcp/handshake.hpp"

#include <asio/io_context.hpp>

#include <string>
#include <vector>

// The two sides of a `Meeting`. After the handshake they exchange notes, each a size and so many
// bytes. A guest's first is its card, and its patience; the host's are a verdict and a value.

namespace antiphon {

/// What the host and a guest have in common.
class TcpParty : public Rendezvous {
 public:
  explicit TcpParty(Meeting meeting)
      : meeting_(std::move(meeting)),
        credentials_{Secret(meeting_.admission.secret), meeting_.admission.same_user_only()} {}

  [[nodiscard]] int rank() const noexcept override { return meeting_.self.rank; }
  [[nodiscard]] int size() const noexcept override { return meeting_.self.size; }
  [[nodiscard]] bool is_private() const noexcept override { return false; }

 protected:
  /// How much longer a guest waits than the host, which knows who is missing.
  static constexpr std::chrono::seconds grace{2};

  /// Runs `task`, and returns whether it ended by `deadline`. If not, nothing more may be run.
  bool run(asio::awaitable<void> task, TimePoint deadline);
  static asio::awaitable<std::string> read_note(tcp::Socket& socket);
  static std::string note_of(std::string_view text);

  [[nodiscard]] const Meeting& meeting() const noexcept { return meeting_; }
  [[nodiscard]] const Credentials& credentials() const noexcept { return credentials_; }
  [[nodiscard]] asio::io_context& io() noexcept { return io_; }
  [[nodiscard]] TimePoint next_deadline(std::chrono::seconds extra = {}) const noexcept {
    return meeting_.admission.timeout.after(TimePoint::clock::now() + extra);
  }
  /// "the rendezvous at node1:29500"
  [[nodiscard]] std::string place() const {
    return "the rendezvous at " + to_string(meeting_.master);
  }

 private:
  Meeting meeting_;
  Credentials credentials_;
  asio::io_context io_{1};
};

/// The addresses of a name, or none.
std::vector<std::string> resolve_name(const std::string& name);

/// Rank 0's side. `remark` is for the error about a rank that never came. Throws
/// `std::system_error` if it cannot listen at `address`.
std::unique_ptr<Rendezvous> host_meeting(const Meeting& meeting, const std::string& address,
                                         std::string remark);
/// The others' side.
std::unique_ptr<Rendezvous> attend_meeting(const Meeting& meeting);

}  // namespace antiphon
