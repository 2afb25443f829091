#include <antiphon/detail/appointment.hpp>

#include "runtime/system/insist.hpp"

#include <utility>

namespace antiphon::detail {

void Diary::add(const std::shared_ptr<Appointment>& appointment) {
  const std::scoped_lock lock(mutex_);
  appointment->place_ = appointments_.insert(appointments_.end(), appointment);
  appointment->diary_ = this;
}

void Diary::call_off_all() noexcept {
  std::unique_lock lock(mutex_);
  while (!appointments_.empty()) {
    const auto first = appointments_.front();
    lock.unlock();
    first->call_off();
    lock.lock();
  }
}

void Appointment::hand_over(const std::function<void()>& post) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    if (diary_ != nullptr) {
      insist(std::cref(post));
    }
  } catch (...) {
    call_off();
  }
}

void Appointment::call_off() noexcept {
  std::unique_lock lock(mutex_);
  if (Diary* const diary = std::exchange(diary_, nullptr)) {
    lock.unlock();
    forsake();  // While the diary, which its loop empties before it goes, still lists this.
    leave(*diary);
  }
}

bool Appointment::close() noexcept {
  const std::scoped_lock lock(mutex_);
  Diary* const diary = std::exchange(diary_, nullptr);
  if (diary != nullptr) {
    leave(*diary);
  }
  return diary != nullptr;
}

void Appointment::leave(Diary& diary) noexcept {
  const std::scoped_lock lock(diary.mutex_);
  diary.appointments_.erase(place_);
}

}  // namespace antiphon::detail
