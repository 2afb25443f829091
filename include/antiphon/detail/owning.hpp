#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/future.hpp>

#include <concepts>
#include <memory>
#include <utility>

namespace antiphon::detail {

/// The link that hands back the buffer of a receive, and still counts as that receive.
template <class T, class Function>
class OwningReceive final : public ChainLink<Received<T>, Function> {
 public:
  OwningReceive(std::shared_ptr<State> receive, Function function)
      : ChainLink<Received<T>, Function>(receive->host(), std::move(function)),
        receive_(std::move(receive)) {}

  [[nodiscard]] bool is_receive() const noexcept override { return true; }

  bool give_back(const Buffer* /*moved*/) noexcept override {
    Received<T>* const received = this->is_taken() ? nullptr : this->value();
    const Buffer data = received != nullptr ? Buffer(received->data) : Buffer();
    return received != nullptr && receive_->give_back(&data);
  }

 private:
  std::shared_ptr<State> receive_;
};

template <class T>
Future<T> hand_back(Future<void>& done, const std::shared_ptr<T>& owned) {
  if (const auto& state = Access::state(done); state->ready()) {
    auto outcome = std::make_shared<ValueState<T>>(state->host());
    outcome->store(std::move(*owned));
    outcome->settle(state->exception());
    return Access::make(std::move(outcome));
  }
  return done.then([owned] { return std::move(*owned); });
}

template <class T>
Future<Received<T>> hand_back(Future<Status>& done, const std::shared_ptr<T>& owned) {
  const auto& receive = Access::state(done);
  auto function = [receive, owned] { return Received<T>{receive->take(), std::move(*owned)}; };
  auto link =
      make_link<OwningReceive<T, decltype(function)>, Received<T>>(receive, std::move(function));
  link->start({receive}, Continuation::Trigger::value, {});
  return Access::make<Received<T>>(std::move(link));
}

/// Starts an operation on `data`, which it keeps until the operation has completed.
template <class T, class Start>
auto owning(T data, Start start) {
  const auto owned = std::make_shared<T>(std::move(data));
  auto done = start(*owned);
  try {
    return hand_back(done, owned);
  } catch (...) {
    done.cancel();  // Out of memory, and `owned` is about to go.
    done.wait();
    throw;
  }
}

}  // namespace antiphon::detail
