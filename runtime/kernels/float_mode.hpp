#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace antiphon {

/// Sets the default floating-point mode for its lifetime. A caller may be rounding upwards or
/// flushing to zero, which must not change a result.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // <cfenv> would save the x87 unit too, which takes longer than a small reduction.
  DefaultFloatMode() noexcept {
    if (caller_mode_differs()) {
      _mm_setcsr(default_mode);
    }
  }
  ~DefaultFloatMode() {
    if (caller_mode_differs()) {
      _mm_setcsr(saved_);
    }
  }

 private:
  static constexpr unsigned default_mode = 0x1F80;
  static constexpr unsigned status_flags = 0x3F;

  [[nodiscard]] bool caller_mode_differs() const noexcept {
    return (saved_ & ~status_flags) != default_mode;
  }

  unsigned saved_ = _mm_getcsr();
#else
  DefaultFloatMode() noexcept {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace antiphon
