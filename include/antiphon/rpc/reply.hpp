#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/export.hpp>
#include <antiphon/message.hpp>

#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace antiphon::rpc {

/// What a handler returns: up to 256 parts, or none. Unlike `Parts`, a reply owns its data, since
/// it may wait for a slow client long after the handler has returned. The data is destroyed on a
/// thread of the library, so its destructor must not block.
class ANTIPHON_API Reply {
 public:
  Reply() = default;
  /// Adds each argument, as in `Reply(Header{...}, std::move(rows))`.
  template <class... Ts>
    requires(sizeof...(Ts) > 0 && ((Ownable<Ts> || Borrowable<Ts>) && ...))
  explicit Reply(Ts&&... each) {  // NOLINT(bugprone-forwarding-reference-overload): constrained
    (add(std::forward<Ts>(each)), ...);
  }
  /// Takes over the parts of a received message.
  explicit Reply(Message message);

  /// Takes ownership of a container or object that is moved in.
  template <Ownable T>
  Reply& add(T&& part) {
    auto owned = std::make_shared<T>(std::forward<T>(part));
    const ConstBuffer view(*owned);
    return add(view, std::move(owned));
  }
  /// Copies `part`, which must be in host memory.
  Reply& add(const ConstBuffer& part);
  /// Adds `part` without a copy, from host or GPU memory. `owner` must keep that memory valid and
  /// unchanged, and is released once the reply has been sent or dropped.
  Reply& add(const ConstBuffer& part, std::shared_ptr<const void> owner) {
    owners_.push_back(std::move(owner));
    parts_.push_back(part);
    return *this;
  }

  [[nodiscard]] std::span<const ConstBuffer> parts() const noexcept { return parts_; }

 private:
  std::vector<ConstBuffer> parts_;
  std::vector<std::shared_ptr<const void>> owners_;
};

}  // namespace antiphon::rpc
