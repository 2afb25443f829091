#pragma once

#include "runtime/kernels/bytes.hpp"
#include "runtime/system/posix.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace antiphon {

/// A connection as a stream of bytes in each direction. No method blocks.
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

  virtual ~ByteStream() = default;

  /// Advances the stream's handshake after a socket event. Returns whether data may be written.
  virtual bool establish() noexcept { return true; }
  /// Fills the first buffer, and then the second.
  virtual Outcome read(std::array<MutableBytes, 2> buffers) noexcept = 0;
  virtual Outcome write(std::array<Bytes, 2> pieces) noexcept = 0;
  /// Whether the kernel has every byte that `write` has accepted. If not, the next `write`
  /// continues.
  [[nodiscard]] virtual bool flushed() const noexcept { return true; }
  /// How many bytes were given to the kernel, and how many of those the kernel has transmitted.
  [[nodiscard]] virtual std::uint64_t bytes_written() const noexcept { return 0; }
  [[nodiscard]] virtual std::uint64_t bytes_transmitted() const noexcept { return 0; }
  /// Shuts down both directions. The socket then reports an event.
  virtual void shut_down() noexcept = 0;
};

/// A socket's bytes, unencrypted.
class PlainStream : public ByteStream {
 public:
  explicit PlainStream(Descriptor socket) noexcept : socket_(std::move(socket)) {}

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }

  Outcome read(std::array<MutableBytes, 2> buffers) noexcept override;
  Outcome write(std::array<Bytes, 2> pieces) noexcept override;
  [[nodiscard]] std::uint64_t bytes_written() const noexcept override { return bytes_written_; }
  [[nodiscard]] std::uint64_t bytes_transmitted() const noexcept override;
  void shut_down() noexcept override;

 private:
  Descriptor socket_;
  std::uint64_t bytes_written_ = 0;
};

/// Limits the kernel's queue of unsent bytes, and turns off pacing on loopback.
void tune_for_frames(const Descriptor& socket, bool is_loopback) noexcept;

}  // namespace antiphon
