#pragma once

#include "python/src/bindings.hpp"

namespace antiphon::python {

/// Adapts a store written in Python. The caller keeps the Python object alive.
class PythonStore final : public Store {
 public:
  /// With `is_on_this_thread`, the library calls the store only on the calling Python thread.
  PythonStore(nb::handle store, bool is_on_this_thread)
      : store_(store), is_on_this_thread_(is_on_this_thread) {}

  bool insert(const std::string& key, const std::string& value) override {
    return call([&] {
      return nb::cast<bool>(store_.attr("insert")(key, nb::bytes(value.data(), value.size())));
    });
  }

  std::optional<std::string> get(const std::string& key) override {
    return call([&] {
      const auto value = nb::cast<std::optional<nb::bytes>>(store_.attr("get")(key));
      return value ? std::optional<std::string>(std::in_place, value->c_str(), value->size())
                   : std::nullopt;
    });
  }

  std::string local_address() override {
    return call([&] {
      return nb::hasattr(store_, "local_address")
                 ? nb::cast<std::string>(store_.attr("local_address")())
                 : "";
    });
  }

  /// Calls `function` without the GIL. If that fails because the store has raised an exception,
  /// such as a KeyboardInterrupt, this raises that exception.
  template <class Function>
  auto use_in(Function function) {
    try {
      const WithoutGil released;
      return function();
    } catch (const Error&) {
      std::rethrow_exception(raised_ ? raised_ : std::current_exception());
    }
  }

 private:
  template <class Function>
  std::invoke_result_t<Function> call(Function function) {
    const PyGILState_STATE before = hang_if_finalizing(PyGILState_Ensure);
    const auto restore = [](const PyGILState_STATE* state) { PyGILState_Release(*state); };
    const std::unique_ptr<const PyGILState_STATE, decltype(restore)> acquired(&before);
    try {
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
      }
      return hang_if_finalizing(function);
    } catch (const nb::python_error& error) {
      if (is_on_this_thread_ && !raised_) {
        raised_ = std::current_exception();
      }
      throw Error(ErrorCode::exception, "launch",
                  "the store has raised " + describe(error.value()));
    } catch (const nb::cast_error&) {
      reject(
          "`store` has returned a wrong type: `insert` gives a bool, `get` bytes or None, and "
          "`local_address` a str");
    }
  }

  nb::handle store_;
  bool is_on_this_thread_;
  std::exception_ptr raised_;
};

}  // namespace antiphon::python
