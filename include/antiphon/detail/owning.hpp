#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/future.hpp>

#include <concepts>
#include <memory>
#include <utility>

namespace antiphon::detail {

/// The continuation that returns the buffer of a receive that owns its buffer. It counts as a
/// receive itself, so its message can be requeued.
template <class T, class Function>
class OwningReceive final : public FunctionState<Received<T>, Function> {
 public:
  OwningReceive(std::shared_ptr<State> receive, Function function)
      : FunctionState<Received<T>, Function>(receive->host(), std::move(function)),
        receive_(std::move(receive)) {}

  [[nodiscard]] bool is_receive() const noexcept override { return true; }

  bool requeue_message(const Buffer* /*moved*/) noexcept override {
    Received<T>* const received = this->is_taken() ? nullptr : this->value();
    const Buffer data = received != nullptr ? Buffer(received->data) : Buffer();
    return received != nullptr && receive_->requeue_message(&data);
  }

 private:
  std::shared_ptr<State> receive_;
};

template <class T>
Future<T> return_buffer(Future<void>& done, const std::shared_ptr<T>& owned) {
  if (const auto& state = Access::state(done); state->ready()) {
    auto result = std::make_shared<ValueState<T>>(state->host());
    result->store(std::move(*owned));
    result->settle(state->exception());
    return Access::make(std::move(result));
  }
  return done.then([owned] { return std::move(*owned); });
}

template <class T>
Future<Received<T>> return_buffer(Future<Status>& done, const std::shared_ptr<T>& owned) {
  const auto& receive = Access::state(done);
  auto function = [receive, owned] { return Received<T>{receive->take(), std::move(*owned)}; };
  auto continuation = make_continuation<OwningReceive<T, decltype(function)>, Received<T>>(
      receive, std::move(function));
  continuation->start({receive}, Continuation::Trigger::value, {});
  return Access::make<Received<T>>(std::move(continuation));
}

/// Calls `start(data)`, keeps `data` until that operation has completed, and returns it in a
/// future.
template <class T, class Start>
auto owning(T data, Start start) {
  const auto owned = std::make_shared<T>(std::move(data));
  auto done = start(*owned);
  try {
    return return_buffer(done, owned);
  } catch (...) {
    done.cancel();  // Out of memory, and `owned` is about to be destroyed.
    done.wait();
    throw;
  }
}

}  // namespace antiphon::detail
