#pragma once

#include <antiphon/detail/asio_flavour.hpp>
#include <antiphon/detail/context_registry.hpp>
#include <antiphon/executor.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace antiphon::detail {

namespace ANTIPHON_ASIO_FLAVOUR {

/// An executor that `post` accepts.
template <class T>
concept AsioExecutor =
    net::is_executor<T>::value || (net::execution::is_executor<T>::value &&
                                   net::can_require<T, net::execution::blocking_t::never_t>::value);

/// Gives each execution context a `ContextRegistry`, and empties it when the context shuts down.
class RegistryService final : public net::execution_context::service {
 public:
  static inline net::execution_context::id id;  // NOLINT(bugprone-throwing-static-initialization)

  explicit RegistryService(net::execution_context& context) : service(context) {}

  template <class Executor>
  static ContextRegistry& registry_of(const Executor& executor) {
    if constexpr (requires { executor.context(); }) {
      return registry_in(executor.context());
    } else if constexpr (net::can_query<Executor, net::execution::context_t>::value) {
      return registry_in(net::query(executor, net::execution::context));
    } else {
      return registry_of(net::system_executor());
    }
  }

 private:
  static ContextRegistry& registry_in(net::execution_context& context) {
    return net::use_service<RegistryService>(context).registry_;
  }

  void shutdown() override { registry_.release_all(); }

  ContextRegistry registry_;
};

/// Owns an executor or a work guard until this handle or the execution context is destroyed.
template <class T>
class ContextHandle {
 public:
  template <class Executor>
  explicit ContextHandle(const Executor& executor) : entry_(std::make_shared<Entry>()) {
    entry_->object.emplace(executor);
    RegistryService::registry_of(executor).add(entry_);
  }
  ContextHandle(const ContextHandle&) = delete;
  ContextHandle& operator=(const ContextHandle&) = delete;
  ~ContextHandle() { entry_->release(); }

  /// Calls `function(T&)`, unless the context has been destroyed.
  template <class Function>
  void use(const Function& function) {
    entry_->if_registered([&] { function(*entry_->object); });
  }

 private:
  struct Entry final : ContextEntry {
    void destroy_objects() noexcept override { object.reset(); }

    std::optional<T> object;
  };

  std::shared_ptr<Entry> entry_;
};

/// Posts tasks to an Asio executor. Once the execution context has been destroyed, it drops them.
template <class Executor>
class AsioAdapter final : public ExecutorAdapter {
 public:
  explicit AsioAdapter(const Executor& executor) : executor_(executor) {}

  void submit(std::function<void()> task) override {
    executor_.use([&](Executor& executor) { net::post(executor, std::move(task)); });
  }

  std::shared_ptr<void> make_work_guard() override {
    std::shared_ptr<void> guard;
    executor_.use([&](Executor& executor) {
      guard = std::make_shared<ContextHandle<net::executor_work_guard<Executor>>>(executor);
    });
    return guard;
  }

 private:
  ContextHandle<Executor> executor_;
};

}  // namespace ANTIPHON_ASIO_FLAVOUR

template <ANTIPHON_ASIO_FLAVOUR::AsioExecutor Handle>
struct AdapterFor<Handle> {
  using type = ANTIPHON_ASIO_FLAVOUR::AsioAdapter<Handle>;
};

}  // namespace antiphon::detail
