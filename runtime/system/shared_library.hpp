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

  /// The libraries that the process has already loaded, if they have `symbol`, and else `file`.
  [[nodiscard]] static SharedLibrary loaded_or(const std::string& title, const char* symbol,
                                               const char* file);

  /// Adds a folder in which to look for a `file` that the system's loader does not find.
  static void add_folder(std::string folder);
  /// Whether the process has already loaded the library with this soname.
  [[nodiscard]] static bool is_loaded(const char* file) noexcept;

  [[nodiscard]] bool has(const char* symbol) const noexcept;

  /// Sets `pointer` to the address of a function or a variable.
  template <class T>
  void bind(T*& pointer, const char* symbol) const {
    pointer = reinterpret_cast<T*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  std::string title_;
  void* handle_;
};

}  // namespace antiphon
