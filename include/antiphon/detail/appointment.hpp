#pragma once

#include <antiphon/export.hpp>

#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace antiphon::detail {

class Appointment;

/// The appointments with one event loop of the program's.
class ANTIPHON_API Diary {
 public:
  void add(const std::shared_ptr<Appointment>& appointment);
  /// For when the loop is about to be destroyed.
  void call_off_all() noexcept;

 private:
  friend Appointment;

  std::mutex mutex_;
  std::list<std::shared_ptr<Appointment>> appointments_;
};

/// A task that will be posted to an event loop, from any thread, unless the loop is destroyed
/// first. It ends once, by `close` or `call_off`, whose caller must keep it alive.
class ANTIPHON_API Appointment : public std::enable_shared_from_this<Appointment> {
 public:
  virtual ~Appointment() = default;

  /// Calls `post`, during which the loop stays alive, unless this has ended. Calls it off if that
  /// throws.
  void hand_over(const std::function<void()>& post) noexcept;
  void call_off() noexcept;

 protected:
  /// For the task, when it runs. Returns false if it has been called off.
  [[nodiscard]] bool close() noexcept;
  /// Lets go of all that belongs to the loop, without running the task.
  virtual void forsake() noexcept = 0;

 private:
  friend Diary;

  void leave(Diary& diary) noexcept;

  std::recursive_mutex mutex_;  ///< Some executors can only be asked to run a task on the spot.
  Diary* diary_ = nullptr;
  std::list<std::shared_ptr<Appointment>>::iterator place_;
};

}  // namespace antiphon::detail
