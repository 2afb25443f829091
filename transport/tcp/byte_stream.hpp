#pragma once

#include "runtime/kernels/bytes.hpp"
#include "runtime/system/posix.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace antiphon {

/// The bytes of a connection, in both directions. Nothing here blocks.
class ByteStream {
 public:
  struct Outcome {
    std::size_t bytes = 0;
    /// Nothing more can be moved until the socket has another event.
    bool blocked = false;
    /// As in `errno`. A read that gives no bytes, and is neither blocked nor failed, is the end.
    int error = 0;
  };

  virtual ~ByteStream() = default;

  /// The socket has had an event. Returns whether data may be written yet.
  virtual bool establish() noexcept { return true; }
  /// Fills the first place, and then the second.
  virtual Outcome read(std::array<MutableBytes, 2> places) noexcept = 0;
  virtual Outcome write(std::array<Bytes, 2> pieces) noexcept = 0;
  /// Whether the kernel has all that `write` has taken. If not, a later `write` goes on.
  [[nodiscard]] virtual bool flushed() const noexcept { return true; }
  /// How many bytes the kernel has been given, and how many of those it has put on the network.
  [[nodiscard]] virtual std::uint64_t bytes_written() const noexcept { return 0; }
  [[nodiscard]] virtual std::uint64_t bytes_transmitted() const noexcept { return 0; }
  /// Fails both directions, which the socket then announces.
  virtual void shut_down() noexcept = 0;
};

/// A socket's bytes as they are.
class PlainStream final : public ByteStream {
 public:
  explicit PlainStream(Descriptor socket) noexcept : socket_(std::move(socket)) {}

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }

  Outcome read(std::array<MutableBytes, 2> places) noexcept override;
  Outcome write(std::array<Bytes, 2> pieces) noexcept override;
  [[nodiscard]] std::uint64_t bytes_written() const noexcept override { return bytes_written_; }
  [[nodiscard]] std::uint64_t bytes_transmitted() const noexcept override;
  void shut_down() noexcept override;

 private:
  Descriptor socket_;
  std::uint64_t bytes_written_ = 0;
};

/// Sets up a connection for frames: a short queue in the kernel, and on loopback no pacing.
void tune_for_frames(const Descriptor& socket, bool is_loopback) noexcept;

}  // namespace antiphon
