#pragma once

#include "runtime/kernels/bounce_buffer.hpp"
#include "transport/link.hpp"
#include "transport/tcp/byte_stream.hpp"

#include <array>
#include <cstdint>
#include <optional>

namespace antiphon {

/// A frame of this size, with its header, fills sixteen loopback packets. Each frame costs system
/// calls and acknowledgements: at 128 KiB, a large all-reduce was slower than Open MPI's
/// (`antiphon-bench --ops all_reduce`).
inline constexpr std::size_t max_tcp_body_bytes = 1023 * kibibyte;

/// The prefix of each frame on a connection.
struct FrameSizes {
  std::uint32_t header_bytes = 0;
  std::uint32_t body_bytes = 0;
};

/// Parses frames from a stream without blocking. One read can fetch several small frames. A large
/// body stays in the kernel until `read_body` gives its destination. The methods that `Link` also
/// has mean the same here.
class FrameReader {
 public:
  /// The socket has data. With `hung_up`, no more data will follow.
  void note_readable(bool hung_up) noexcept {
    readable_ = true;
    hung_up_ = hung_up_ || hung_up;
  }

  /// Records a socket error that a write has consumed, for the next read to report.
  void note_error(int number) noexcept { error_ = error_ != 0 ? error_ : number; }

  [[nodiscard]] const Frame* peek(ByteStream& stream) {
    const bool has_nothing = stage_ == Stage::idle && !readable_ && begin_ == end_;
    return has_nothing ? nullptr : read_more(stream);
  }
  void pop();
  void read_body(MutableBytes destination);
  void release_destination() noexcept;

  [[nodiscard]] std::uint64_t bytes_received() const noexcept { return bytes_received_; }
  /// Set when no more frames can arrive.
  [[nodiscard]] const std::optional<LinkFailure>& failure() const noexcept { return failure_; }

 private:
  enum class Stage : std::uint8_t { idle, header_only, reading_body, dropping, whole };

  const Frame* read_more(ByteStream& stream);
  bool parse_header();
  /// Reads into `destination`, and then up to `most_ahead` bytes into the read-ahead buffer.
  /// Returns the number of bytes read into `destination`.
  std::size_t receive(ByteStream& stream, MutableBytes destination, std::size_t most_ahead);

  Stage stage_ = Stage::idle;
  bool readable_ = false;
  bool hung_up_ = false;
  int error_ = 0;
  std::uint64_t bytes_received_ = 0;
  std::optional<LinkFailure> failure_;

  BounceBuffer
      read_ahead_;  ///< The bytes from `begin_` to `end_` have been read but not yet parsed.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;

  std::array<std::byte, max_header_bytes> header_{};
  Frame frame_;
  BounceBuffer own_body_;
  MutableBytes body_;
  std::size_t body_received_ = 0;
};

}  // namespace antiphon
