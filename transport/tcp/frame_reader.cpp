#include "transport/tcp/frame_reader.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

namespace antiphon {
namespace {

constexpr std::size_t max_preamble_bytes = sizeof(FrameSizes) + max_header_bytes;
/// The read-ahead buffer. A frame that fits is read with one system call. Of a larger frame, at
/// most this much is copied.
constexpr std::size_t read_ahead_bytes = (16 * kibibyte) + max_preamble_bytes;

}  // namespace

const Frame* FrameReader::read_more(ByteStream& stream) {
  while (stage_ != Stage::whole && stage_ != Stage::header_only) {
    if (stage_ == Stage::idle && parse_header()) {
      break;
    }
    if (!readable_ || failure_) {
      return nullptr;
    }
    if (stage_ == Stage::idle) {
      receive(stream, {}, read_ahead_bytes);
      continue;
    }
    // The next frame is probably large too, so read ahead only as far as its header.
    body_received_ += receive(stream, body_.subspan(body_received_), max_preamble_bytes);
    if (body_received_ == body_.size()) {
      frame_ = {frame_.header, body_};
      stage_ = stage_ == Stage::reading_body ? Stage::whole : Stage::idle;
    }
  }
  return &frame_;
}

bool FrameReader::parse_header() {
  const Bytes ahead = read_ahead_.memory(read_ahead_bytes).subspan(begin_, end_ - begin_);
  FrameSizes sizes;
  if (ahead.size() < sizeof sizes) {
    return false;
  }
  std::memcpy(&sizes, ahead.data(), sizeof sizes);
  if (sizes.header_bytes > max_header_bytes || sizes.body_bytes > max_tcp_body_bytes) {
    failure_ = LinkFailure{"it sent a frame that is too large"};
  }
  if (failure_ || ahead.size() < sizeof sizes + sizes.header_bytes) {
    return false;
  }
  std::memcpy(header_.data(), ahead.data() + sizeof sizes, sizes.header_bytes);
  const Bytes rest = ahead.subspan(sizeof sizes + sizes.header_bytes);
  const bool whole = rest.size() >= sizes.body_bytes;
  frame_ = {std::span(header_).first(sizes.header_bytes), rest.first(whole ? sizes.body_bytes : 0),
            whole ? 0 : sizes.body_bytes};
  begin_ += sizeof sizes + sizes.header_bytes + frame_.body.size();
  stage_ = whole ? Stage::whole : Stage::header_only;
  return true;
}

void FrameReader::read_body(MutableBytes destination) {
  // The pages of this buffer stay untouched unless a body is read into it.
  const MutableBytes own = own_body_.memory(max_tcp_body_bytes);
  body_ = destination.empty() ? own.first(frame_.unread_bytes) : destination;
  body_received_ = end_ - begin_;
  copy_bytes(body_.data(), read_ahead_.memory(read_ahead_bytes).subspan(begin_, body_received_));
  begin_ = end_ = 0;
  stage_ = Stage::reading_body;
}

void FrameReader::release_destination() noexcept {
  if (stage_ == Stage::reading_body) {
    body_ = own_body_.memory(body_.size());
  }
}

void FrameReader::pop() {
  if (stage_ == Stage::header_only) {
    read_body({});
    stage_ = Stage::dropping;
  } else {
    stage_ = Stage::idle;
  }
}

std::size_t FrameReader::receive(ByteStream& stream, MutableBytes destination,
                                 std::size_t most_ahead) {
  const MutableBytes ahead = read_ahead_.memory(read_ahead_bytes);
  std::memmove(ahead.data(), ahead.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  const auto [received, blocked, read_error] =
      stream.read({destination, ahead.subspan(end_, most_ahead - end_)});
  // One event can announce both the last data and the end of the stream.
  readable_ = !blocked || (hung_up_ && received > 0);
  if (received > 0 || blocked) {
    bytes_received_ += received;
    end_ += received - std::min(received, destination.size());
    return std::min(received, destination.size());
  }
  const int error = read_error != 0 ? read_error : error_;
  if (error == 0 || error == EPIPE || error == ECONNRESET) {
    failure_ = LinkFailure::hang_up();
  } else if (error == EPROTO) {
    failure_ = LinkFailure{"data from it failed TLS authentication"};
  } else if (error != EINTR) {
    failure_ = LinkFailure{"the connection to it broke: " + std::system_category().message(error)};
  }
  return 0;
}

}  // namespace antiphon
