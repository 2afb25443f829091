#pragma once

#include "runtime/kernels/bytes.hpp"
#include "runtime/system/posix.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace antiphon {

/// A connection as a stream of bytes in each direction. No method blocks. This class sends the
/// bytes unencrypted, and `Tls::secure` returns a subclass that encrypts them.
class ByteStream {
 public:
  struct Outcome {
    std::size_t bytes = 0;
    /// No more bytes can be moved until the socket's next event.
    bool blocked = false;
    /// An `errno` value. A read with no bytes, no error and `blocked` false is the end of the
    /// stream.
    int error = 0;
  };

  ByteStream() = default;
  explicit ByteStream(Descriptor socket) noexcept : socket_(std::move(socket)) {}
  virtual ~ByteStream() = default;

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }

  /// Advances the stream's handshake after a socket event. Returns whether data may be written.
  virtual bool establish() noexcept { return true; }
  /// Fills the first buffer, and then the second.
  virtual Outcome read(std::array<MutableBytes, 2> buffers) noexcept;
  virtual Outcome write(std::array<Bytes, 2> pieces) noexcept;
  /// Whether the kernel has every byte that `write` has accepted. If not, the next `write`
  /// continues.
  [[nodiscard]] virtual bool flushed() const noexcept { return true; }
  /// How many bytes were given to the kernel, and how many of those the kernel has transmitted.
  [[nodiscard]] std::uint64_t bytes_written() const noexcept { return bytes_written_; }
  [[nodiscard]] std::uint64_t bytes_transmitted() const noexcept;
  /// Shuts down both directions. The socket then reports an event.
  virtual void shut_down() noexcept;

 private:
  Descriptor socket_;
  std::uint64_t bytes_written_ = 0;
};

/// Limits the kernel's queue of unsent bytes, and turns off pacing on loopback.
void tune_for_frames(const Descriptor& socket, bool is_loopback) noexcept;

}  // namespace antiphon
