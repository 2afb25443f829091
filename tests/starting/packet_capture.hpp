#pragma once

#include <string>

namespace test {

/// Records the packets that pass an interface in either direction. It needs CAP_NET_RAW, which a
/// test has in a network namespace of its own.
class PacketCapture {
 public:
  explicit PacketCapture(const std::string& interface);
  PacketCapture(const PacketCapture&) = delete;
  PacketCapture& operator=(const PacketCapture&) = delete;
  ~PacketCapture();

  /// The packets since the last call, concatenated.
  [[nodiscard]] std::string take() const;

 private:
  int socket_;
};

}  // namespace test
