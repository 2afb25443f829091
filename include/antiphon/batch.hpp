#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>

#include <span>
#include <utility>
#include <vector>

namespace antiphon {

/// Sends and receives for `Group::batch_send_recv`, with the arguments of `send` and `recv`. A
/// batch borrows its buffers, and can be started any number of times.
class Batch {
 public:
  struct Send {
    ConstBuffer data;
    int to;
    Tag tag;
  };
  struct Receive {
    Buffer data;
    SourceFilter from;
    TagFilter tag;
  };

  Batch& send(const ConstBuffer& data, int to, Tag tag = {}) {
    sends_.push_back({data, to, tag});
    return *this;
  }
  Batch& recv(const Buffer& data, SourceFilter from, TagFilter tag = {}) {
    receives_.push_back({data, std::move(from), tag});
    return *this;
  }

  [[nodiscard]] std::span<const Send> sends() const noexcept { return sends_; }
  [[nodiscard]] std::span<const Receive> receives() const noexcept { return receives_; }

 private:
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace antiphon
