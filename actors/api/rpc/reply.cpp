#include <antiphon/detail/state.hpp>
#include <antiphon/rpc/reply.hpp>

#include "actors/api/arguments.hpp"
#include "runtime/kernels/region.hpp"

namespace antiphon::rpc {

Reply::Reply(Message message) {
  const auto owned = std::make_shared<const Message>(std::move(message));
  parts_.assign(owned->parts().begin(), owned->parts().end());
  owners_.push_back(owned);
}

Reply& Reply::add(const ConstBuffer& part) {
  if (part.device().type != DeviceType::cpu) {
    detail::throw_misuse("Reply::add",
                         "`part` is on a GPU, and cannot be copied; pass its owner too");
  }
  named("Reply::add", [&] { check_buffer("part", part); });
  std::shared_ptr<std::byte[]> copy =
      std::make_shared_for_overwrite<std::byte[]>(part.size_bytes());
  Region(part).read(0, {copy.get(), part.size_bytes()});
  const ConstBuffer view(copy.get(), part.count(), part.type());
  return add(view, std::move(copy));
}

}  // namespace antiphon::rpc
