#include "runtime/loop/poller.hpp"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>

#include <algorithm>
#include <utility>

namespace antiphon {

/// The handler of its pending wait owns it.
struct Poller::Watch : std::enable_shared_from_this<Watch> {
  Watch(asio::io_context& io, int handle, std::function<bool()> function)
      : descriptor(io, handle), on_readable(std::move(function)) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { descriptor.release(); }

  void arm() {
    descriptor.async_wait(asio::posix::stream_descriptor::wait_read,
                          [self = shared_from_this()](const asio::error_code& error) {
                            if (!error && self->on_readable()) {
                              self->arm();
                            }
                          });
  }

  asio::posix::stream_descriptor descriptor;
  std::function<bool()> on_readable;
};

struct Poller::Context {
  // With a concurrency hint of 1, another thread's post could overtake an earlier one of a handler.
  asio::io_context io;
  asio::executor_work_guard<asio::io_context::executor_type> work{io.get_executor()};
  // It makes Asio open its descriptors now, where a failure can be reported.
  asio::posix::stream_descriptor placeholder{io};
};

Poller::Poller() : context_(std::make_unique<Context>()) {}

Poller::~Poller() = default;

void Poller::watch(int descriptor, std::function<bool()> on_readable) {
  post([descriptor, function = std::move(on_readable)](asio::io_context& io) {
    std::make_shared<Watch>(io, descriptor, function)->arm();
  });
}

void Poller::wait(Duration limit) {
  asio::io_context& io = context_->io;
  io.restart();
  // With a very short limit, Asio might return without having looked at the descriptors.
  if (is_woken_.exchange(false) || limit < std::chrono::microseconds(10) ||
      io.run_one_for(std::min<Duration>(limit, std::chrono::hours(1))) > 0 ||
      is_woken_.exchange(false)) {
    io.restart();
    io.poll();
  }
}

void Poller::post(std::function<void(asio::io_context&)> start) {
  const std::scoped_lock lock(mutex_);
  if (context_) {
    asio::post(context_->io, [&io = context_->io, start = std::move(start)] { start(io); });
  }
}

void Poller::wake() noexcept {
  const std::scoped_lock lock(mutex_);
  if (context_) {
    is_woken_.store(true);
    context_->io.stop();  // Unlike posting a handler, this allocates nothing.
  }
}

void Poller::close() noexcept {
  const std::scoped_lock lock(mutex_);
  context_.reset();
}

}  // namespace antiphon
