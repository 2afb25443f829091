#pragma once

#include "python/src/define.hpp"
#include "python/src/metrics.hpp"

#include <unistd.h>

#include <memory>
#include <stop_token>

// What the bindings of `rpc::Server` and `ps::Server` share.

namespace antiphon::python {

/// Owns a server, whose destructor waits for its handlers, and so must run without the GIL.
template <class Server>
class Closable {
 public:
  Closable() = default;
  Closable(const Closable&) = delete;
  Closable& operator=(const Closable&) = delete;
  ~Closable() { close(); }

  /// Returns `function(server)`, which runs without the GIL, since it may wait for a handler that
  /// waits for Python.
  template <class Function>
  auto use(Function function) {
    std::shared_ptr<Server> shared = server_;
    if (!shared) {
      throw Error(ErrorCode::invalid_argument, "Server", "it has been closed");
    }
    const WithoutGil released;
    const std::shared_ptr<Server> server = std::move(shared);  // It may become the last owner.
    return std::invoke(function, *server);
  }

  void close() {
    if (getpid() != process_) {
      // A forked child leaks the server, whose locks may belong to threads that the child lacks.
      std::construct_at(&server_);
      return;
    }
    std::shared_ptr<Server> closing = std::move(server_);
    const WithoutGil released;
    if (closing) {
      // The server stops first, or a caller would take the interruption for its handler's failure.
      closing->ended().cancel();
    }
    closed_.request_stop();
    closing.reset();
  }

 protected:
  void open(Server server) { server_ = std::make_shared<Server>(std::move(server)); }
  /// Gets a stop request at `close`. From then on, no handler may wait for Python code, because
  /// that code may need the thread that closes.
  [[nodiscard]] std::stop_token closed() const noexcept { return closed_.get_token(); }

 private:
  pid_t process_ = getpid();
  std::stop_source closed_;
  std::shared_ptr<Server> server_;
};

/// Defines the methods that both kinds of server have. An operation keeps `owner` alive.
template <class Self>
void define_server_methods(nb::class_<Self>& type) {
  type.def("close", [](Self& self) { self.close(); });
  const auto read = [](Self& self) {
    return self.use([](auto& server) { return server.statistics(); });
  };
  type.def("statistics", [read](Self& self) { return to_python(read(self)); });
  define_add_to(type, read);
  type.def("ended", [](Self& self, handle owner) {
    return OperationHandle(self.use([](auto& server) { return server.ended(); }), owner);
  });
  define(type, "drain", [](Self& self, handle timeout, handle owner) {
    const Timeout limit = timeout_of(timeout).value_or(no_timeout);
    return OperationHandle(self.use([&](auto& server) { return server.drain(limit); }), owner);
  });
}

}  // namespace antiphon::python
