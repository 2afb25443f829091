#pragma once

#include <string>

namespace antiphon {

/// A library that is loaded when it is needed, so that one build runs with and without it. It is
/// never unloaded. Its members throw `ErrorCode::unsupported`.
class SharedLibrary {
 public:
  /// `title` is what errors call it. Without a `file`, it is whatever the process has loaded.
  SharedLibrary(std::string title, const char* file);

  [[nodiscard]] bool has(const char* symbol) const noexcept;

  template <class Function>
  void bind(Function*& pointer, const char* symbol) const {
    pointer = reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  std::string title_;
  void* handle_;
};

}  // namespace antiphon
