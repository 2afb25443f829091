#include <antiphon/when.hpp>

#include <atomic>
#include <memory>
#include <vector>

namespace antiphon::detail {
namespace {

/// The inputs of one `when_all_or_cancel`, each with a listener.
class FailureWatch {
 public:
  struct Input final : Listener {
    void notify() noexcept override {
      if (const auto own = state.lock(); own && own->failed()) {
        watch->cancel_all();
      }
    }

    FailureWatch* watch = nullptr;
    std::weak_ptr<State> state;
  };

  explicit FailureWatch(const Continuation::Inputs& states) : inputs(states.size()) {
    for (std::size_t index = 0; index < states.size(); ++index) {
      inputs[index].watch = this;
      inputs[index].state = states[index];
    }
  }

  std::vector<Input> inputs;

 private:
  void cancel_all() noexcept {
    if (has_cancelled_.exchange(true)) {
      return;
    }
    for (const Input& input : inputs) {
      if (const auto state = input.state.lock()) {
        State::cancel(state);
      }
    }
  }

  std::atomic<bool> has_cancelled_ = false;
};

}  // namespace

void cancel_at_first_failure(const Continuation::Inputs& inputs) {
  const auto watch = std::make_shared<FailureWatch>(inputs);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (FailureWatch::Input& input = watch->inputs[index];
        !inputs[index]->subscribe({watch, &input})) {
      input.notify();
    }
  }
}

}  // namespace antiphon::detail
