#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace test {

/// A blocking TCP socket on 127.0.0.1.
class LoopbackSocket {
 public:
  /// Reserves a free port. The library can still listen on the port, unless this socket does.
  static LoopbackSocket reserve();
  static LoopbackSocket connect(int port);

  LoopbackSocket(LoopbackSocket&& other) noexcept;
  LoopbackSocket& operator=(LoopbackSocket&&) = delete;
  ~LoopbackSocket();

  void listen() const;
  [[nodiscard]] LoopbackSocket accept() const;
  [[nodiscard]] int port() const;
  void write(const std::string& bytes) const;
  /// Reads until the other end closes the connection.
  [[nodiscard]] std::string read_all() const;
  [[nodiscard]] int release() noexcept;

 private:
  explicit LoopbackSocket(int handle);

  int handle_;
};

/// A TCP socket of this process.
struct OwnSocket {
  std::string address;
  int port;
  bool listens;
  int descriptor;
};

std::vector<OwnSocket> own_sockets();

}  // namespace test
