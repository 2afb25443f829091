#pragma once

#include <antiphon/buffer.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {

/// The parts of one message, each with a type and a count of its own.
class Parts {
 public:
  static constexpr std::size_t max_count = 256;

  /// Borrows `part` until the send has completed.
  Parts& add(const ConstBuffer& part) {
    buffers_.push_back(part);
    return *this;
  }

  /// Takes ownership of `part`, and keeps it until the send has completed.
  template <Ownable T>
  Parts& add(T&& part) {
    const auto owned = std::make_shared<T>(std::forward<T>(part));
    owned_.push_back(owned);
    return add(*owned);
  }

  [[nodiscard]] std::span<const ConstBuffer> buffers() const noexcept { return buffers_; }
  [[nodiscard]] bool owns_data() const noexcept { return !owned_.empty(); }

 private:
  std::vector<ConstBuffer> buffers_;
  std::vector<std::shared_ptr<const void>> owned_;
};

/// Makes `Parts`. `parts(Header{...}, keys, std::move(values))` borrows `keys` and owns the others.
template <class... Ts>
[[nodiscard]] Parts parts(Ts&&... each) {
  Parts result;
  (result.add(std::forward<Ts>(each)), ...);
  return result;
}

}  // namespace antiphon
