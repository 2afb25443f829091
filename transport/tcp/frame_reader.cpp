#include "transport/tcp/frame_reader.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

namespace antiphon {
namespace {

constexpr std::size_t max_preamble_bytes = sizeof(FrameSizes) + max_header_bytes;
/// One read takes a frame with so much body whole. At most this much of a large one is copied.
constexpr std::size_t ahead_bytes = (16 * kibibyte) + max_preamble_bytes;

}  // namespace

const Frame* FrameReader::read_on(ByteStream& stream) {
  while (stage_ != Stage::whole && stage_ != Stage::head_only) {
    if (stage_ == Stage::between && parse_head()) {
      break;
    }
    if (!readable_ || failure_) {
      return nullptr;
    }
    if (stage_ == Stage::between) {
      receive(stream, {}, ahead_bytes);
      continue;
    }
    // The next frame is likely to be large too, so only its head comes along.
    landed_ += receive(stream, body_.subspan(landed_), max_preamble_bytes);
    if (landed_ == body_.size()) {
      frame_ = {frame_.header, body_};
      stage_ = stage_ == Stage::landing ? Stage::whole : Stage::between;
    }
  }
  return &frame_;
}

bool FrameReader::parse_head() {
  const Bytes ahead = ahead_.memory(ahead_bytes).subspan(begin_, end_ - begin_);
  FrameSizes sizes;
  if (ahead.size() < sizeof sizes) {
    return false;
  }
  std::memcpy(&sizes, ahead.data(), sizeof sizes);
  if (sizes.head_bytes > max_header_bytes || sizes.body_bytes > max_tcp_body_bytes) {
    failure_ = LinkFailure{"it sent a frame that is too large"};
  }
  if (failure_ || ahead.size() < sizeof sizes + sizes.head_bytes) {
    return false;
  }
  std::memcpy(head_.data(), ahead.data() + sizeof sizes, sizes.head_bytes);
  const Bytes rest = ahead.subspan(sizeof sizes + sizes.head_bytes);
  const bool whole = rest.size() >= sizes.body_bytes;
  frame_ = {std::span(head_).first(sizes.head_bytes), rest.first(whole ? sizes.body_bytes : 0),
            whole ? 0 : sizes.body_bytes};
  begin_ += sizeof sizes + sizes.head_bytes + frame_.body.size();
  stage_ = whole ? Stage::whole : Stage::head_only;
  return true;
}

void FrameReader::read_body(MutableBytes place) {
  const MutableBytes own = own_body_.memory(max_tcp_body_bytes);  // Untouched unless it is needed.
  body_ = place.empty() ? own.first(frame_.unread_bytes) : place;
  landed_ = end_ - begin_;
  copy_bytes(body_.data(), ahead_.memory(ahead_bytes).subspan(begin_, landed_));
  begin_ = end_ = 0;
  stage_ = Stage::landing;
}

void FrameReader::forget_place() noexcept {
  if (stage_ == Stage::landing) {
    body_ = own_body_.memory(body_.size());
  }
}

void FrameReader::pop() {
  if (stage_ == Stage::head_only) {
    read_body({});
    stage_ = Stage::dropping;
  } else {
    stage_ = Stage::between;
  }
}

std::size_t FrameReader::receive(ByteStream& stream, MutableBytes place, std::size_t most_ahead) {
  const MutableBytes ahead = ahead_.memory(ahead_bytes);
  std::memmove(ahead.data(), ahead.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  const auto [received, blocked, read_error] =
      stream.read({place, ahead.subspan(end_, most_ahead - end_)});
  // The socket's end is announced together with the data before it.
  readable_ = !blocked || (hung_up_ && received > 0);
  if (received > 0 || blocked) {
    bytes_received_ += received;
    end_ += received - std::min(received, place.size());
    return std::min(received, place.size());
  }
  const int error = read_error != 0 ? read_error : error_;
  if (error == 0 || error == EPIPE || error == ECONNRESET) {
    failure_ = LinkFailure::hang_up();
  } else if (error == EPROTO) {
    failure_ = LinkFailure{"what came over the connection to it failed the checks of TLS"};
  } else if (error != EINTR) {
    failure_ = LinkFailure{"the connection to it broke: " + std::system_category().message(error)};
  }
  return 0;
}

}  // namespace antiphon
