#include "transport/service/service_link.hpp"

#include "transport/shm/shm_link.hpp"
#include "transport/tcp/tcp_link.hpp"

namespace antiphon {
namespace {

class TcpServiceLink final : public ServiceLink {
 public:
  explicit TcpServiceLink(std::unique_ptr<ByteStream> stream) {
    link_.connect(std::move(stream), [this] { link_.fail(LinkFailure::hang_up()); });
  }

  Link& link() noexcept override { return link_; }
  [[nodiscard]] int socket() const noexcept override { return link_.socket(); }
  void on_events(unsigned events) override { link_.on_events(events); }

 private:
  TcpLink link_;
};

class ShmServiceLink final : public ServiceLink {
 public:
  ShmServiceLink(Descriptor socket, const Descriptor& own_inbox, const Descriptor& peer_inbox)
      : inbox_(own_inbox, 1), link_(inbox_.ring(0), Inbox(peer_inbox, 1), 0, Descriptor()) {
    link_.connect(std::move(socket));
  }

  Link& link() noexcept override { return link_; }
  [[nodiscard]] int socket() const noexcept override { return link_.socket(); }
  void on_events(unsigned /*events*/) override { link_.drain_wakeups(); }
  void request_wakeups(bool is_wanted) noexcept override { inbox_.asleep().store(is_wanted); }

 private:
  Inbox inbox_;
  ShmLink link_;
};

}  // namespace

std::shared_ptr<ServiceLink> make_tcp_service_link(std::unique_ptr<ByteStream> stream) {
  return std::make_shared<TcpServiceLink>(std::move(stream));
}

Descriptor make_service_inbox() {
  return Descriptor::memory_file("antiphon-inbox", Inbox::bytes(/*rings=*/1));
}

std::shared_ptr<ServiceLink> make_shm_service_link(Descriptor socket, const Descriptor& own_inbox,
                                                   const Descriptor& peer_inbox) {
  return std::make_shared<ShmServiceLink>(std::move(socket), own_inbox, peer_inbox);
}

}  // namespace antiphon
