#pragma once

#include <string>

namespace antiphon {

/// A library that is loaded at run time, so that one build runs with and without that library. It
/// is never unloaded. The members throw `ErrorCode::unsupported`.
class SharedLibrary {
 public:
  /// `title` names the library in errors. With a null `file`, symbols come from the libraries that
  /// the process has already loaded.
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
