#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace antiphon {

/// Puts the processor's floating-point mode to its default, and back: a caller may be rounding
/// upwards or flushing to zero, and that must not change a result.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // <cfenv> would save the x87 unit too, which takes longer than a small reduction.
  DefaultFloatMode() noexcept {
    if (unusual()) {
      _mm_setcsr(default_mode);
    }
  }
  ~DefaultFloatMode() {
    if (unusual()) {
      _mm_setcsr(saved_);
    }
  }

 private:
  static constexpr unsigned default_mode = 0x1F80;
  static constexpr unsigned status_flags = 0x3F;

  [[nodiscard]] bool unusual() const noexcept { return (saved_ & ~status_flags) != default_mode; }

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
