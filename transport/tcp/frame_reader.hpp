#pragma once

#include "runtime/kernels/bounce.hpp"
#include "transport/link.hpp"
#include "transport/tcp/byte_stream.hpp"

#include <array>
#include <cstdint>
#include <optional>

namespace antiphon {

/// Sixteen packets of loopback, heads included. Each frame costs system calls and acknowledgements:
/// at 128 KiB, a large all-reduce was slower than Open MPI's (`antiphon-bench --ops all_reduce`).
inline constexpr std::size_t max_tcp_body_bytes = 1023 * kibibyte;

/// What precedes each frame on a connection.
struct FrameSizes {
  std::uint32_t head_bytes = 0;
  std::uint32_t body_bytes = 0;
};

/// Takes frames from a socket, without ever blocking. Small ones come several at a time. A large
/// body is left in the kernel until its reader has said where it should go.
class FrameReader {
 public:
  /// The socket has data, or with `hung_up` will have none after what it has.
  void note_readable(bool hung_up) noexcept {
    readable_ = true;
    hung_up_ = hung_up_ || hung_up;
  }

  /// A write has taken the socket's error, which a read would otherwise have reported.
  void note_error(int number) noexcept { error_ = error_ != 0 ? error_ : number; }

  [[nodiscard]] const Frame* peek(ByteStream& stream) {
    const bool has_nothing = stage_ == Stage::between && !readable_ && begin_ == end_;
    return has_nothing ? nullptr : read_on(stream);
  }
  void pop();
  void read_body(MutableBytes place);
  void forget_place() noexcept;

  [[nodiscard]] std::uint64_t bytes_received() const noexcept { return bytes_received_; }
  /// Set once no more frames can come.
  [[nodiscard]] const std::optional<LinkFailure>& failure() const noexcept { return failure_; }

 private:
  enum class Stage : std::uint8_t { between, head_only, landing, dropping, whole };

  const Frame* read_on(ByteStream& stream);
  bool parse_head();
  /// Reads into `place`, and what lies beyond it into the buffer. Returns the bytes of the former.
  std::size_t receive(ByteStream& stream, MutableBytes place, std::size_t most_ahead);

  Stage stage_ = Stage::between;
  bool readable_ = false;
  bool hung_up_ = false;
  int error_ = 0;
  std::uint64_t bytes_received_ = 0;
  std::optional<LinkFailure> failure_;

  Bounce ahead_;  ///< Bytes from `begin_` to `end_` have been read, and not yet parsed.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;

  std::array<std::byte, max_header_bytes> head_{};
  Frame frame_;
  Bounce own_body_;
  MutableBytes body_;
  std::size_t landed_ = 0;
};

}  // namespace antiphon
