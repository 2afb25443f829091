#pragma once

#include <antiphon/detail/appointment.hpp>
#include <antiphon/detail/asio_flavour.hpp>
#include <antiphon/executor.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace antiphon::detail {

namespace ANTIPHON_ASIO_FLAVOUR {

/// One that `post` accepts.
template <class T>
concept AsioExecutor =
    net::is_executor<T>::value || (net::execution::is_executor<T>::value &&
                                   net::can_require<T, net::execution::blocking_t::never_t>::value);

/// Calls off what is still pending when an execution context is destroyed, as Asio does with its
/// own operations.
class DiaryService final : public net::execution_context::service {
 public:
  static inline net::execution_context::id id;  // NOLINT(bugprone-throwing-static-initialization)

  explicit DiaryService(net::execution_context& context) : service(context) {}

  template <class Executor>
  static Diary& diary_of(const Executor& executor) {
    if constexpr (requires { executor.context(); }) {
      return in(executor.context());
    } else if constexpr (net::can_query<Executor, net::execution::context_t>::value) {
      return in(net::query(executor, net::execution::context));
    } else {
      return diary_of(net::system_executor());
    }
  }

 private:
  static Diary& in(net::execution_context& context) {
    return net::use_service<DiaryService>(context).diary_;
  }

  void shutdown() override { diary_.call_off_all(); }

  Diary diary_;
};

/// Outstanding work of an executor, until its one task has begun.
template <class Executor>
class Reservation final : public Appointment, public Venue {
 public:
  explicit Reservation(const Executor& executor) : work_(executor) {}

  void submit(std::function<void()> task) override {
    hand_over([&] {
      net::post(work_->get_executor(), [this, self = shared_from_this(), task] {
        if (close()) {
          const auto work = std::move(*work_);
          work_.reset();
          task();
        }
      });
    });
  }

 private:
  void forsake() noexcept override { work_.reset(); }

  std::optional<net::executor_work_guard<Executor>> work_;
};

/// A venue may outlive its execution context, but its executor may not. Tasks are dropped then.
template <class Executor>
class AsioVenue final : public Venue {
 public:
  explicit AsioVenue(const Executor& executor) : loan_(std::make_shared<Loan>(executor)) {
    DiaryService::diary_of(executor).add(loan_);
  }
  ~AsioVenue() override { loan_->call_off(); }

  void submit(std::function<void()> task) override {
    loan_->hand_over([&] { net::post(*loan_->executor, task); });
  }

  std::shared_ptr<Venue> reserve() override {
    std::shared_ptr<Reservation<Executor>> reservation;
    loan_->hand_over([&] {
      reservation = std::make_shared<Reservation<Executor>>(*loan_->executor);
      DiaryService::diary_of(*loan_->executor).add(reservation);
    });
    return reservation;
  }

 private:
  struct Loan final : Appointment {
    explicit Loan(const Executor& lent) : executor(lent) {}
    void forsake() noexcept override { executor.reset(); }

    std::optional<Executor> executor;
  };

  std::shared_ptr<Loan> loan_;
};

}  // namespace ANTIPHON_ASIO_FLAVOUR

template <ANTIPHON_ASIO_FLAVOUR::AsioExecutor Handle>
struct VenueFor<Handle> {
  using type = ANTIPHON_ASIO_FLAVOUR::AsioVenue<Handle>;
};

}  // namespace antiphon::detail
