#include "tests/starting/packet_capture.hpp"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace test {

PacketCapture::PacketCapture(const std::string& interface)
    : socket_(socket(AF_PACKET, SOCK_RAW, 0)) {
  sockaddr_ll address{};
  address.sll_family = AF_PACKET;
  address.sll_protocol = htons(ETH_P_ALL);
  address.sll_ifindex = static_cast<int>(if_nametoindex(interface.c_str()));
  // The index 0 would mean every interface.
  if (socket_ < 0 || address.sll_ifindex == 0 ||
      bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw std::system_error(errno, std::system_category(), "capturing on " + interface);
  }
}

PacketCapture::~PacketCapture() { close(socket_); }

std::string PacketCapture::take() const {
  std::string all;
  std::string packet(70'000, '\0');
  for (ssize_t bytes = 0;
       (bytes = recv(socket_, packet.data(), packet.size(), MSG_DONTWAIT)) > 0;) {
    all.append(packet, 0, static_cast<std::size_t>(bytes));
  }
  return all;
}

}  // namespace test
