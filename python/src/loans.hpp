#pragma once

#include <antiphon/error.hpp>

#include "python/src/gil.hpp"
#include "python/src/layout.hpp"

#include <fmt/core.h>

#include <memory>

namespace antiphon::python {

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw Error(ErrorCode::invalid_argument, "",
              fmt::format(text, std::forward<Arguments>(arguments)...));
}

/// The arrays that an operation has borrowed from Python. They can neither be freed nor resized
/// while this lives. All of it needs the GIL.
class Loans {
 public:
  enum class Use : bool { read, write };

  /// An array with the buffer protocol or DLPack, which errors call `name`. For one that no
  /// `Buffer` can describe, it returns the buffer of a copy. Throws `Error`, or what the array
  /// raises.
  Buffer add(nb::handle array, Use use, std::string_view name);
  /// The same for a loan that lasts, and so cannot be of a copy.
  std::pair<Buffer, std::vector<std::size_t>> add_with_shape(nb::handle array,
                                                             std::string_view name);
  void keep(nb::handle object) { kept_.push_back(nb::borrow(object)); }

  [[nodiscard]] bool empty() const noexcept { return arrays_.empty(); }
  [[nodiscard]] bool has_copies() const noexcept;
  /// Whether an array that is written here overlaps any array of `other`.
  [[nodiscard]] bool writes_memory_of(const Loans& other) const;

  /// Fills the copies, just before the operation starts.
  void copy_in() const;
  /// Writes the copies of outputs to their arrays, once the operation has succeeded.
  void copy_back() const;
  /// Lets go of the arrays. That can run any Python code, and so other threads.
  void release() noexcept;

 private:
  struct Release {
    void operator()(Py_buffer* view) const noexcept;
  };

  struct Array {
    Layout layout;
    std::unique_ptr<std::byte[]> copy;  ///< Null if the operation uses the array itself.
    Use use;
  };

  Layout borrow(nb::handle array, Use use, std::string_view name);
  Layout borrow_by_buffer_protocol(nb::handle array, std::string_view name);
  Layout borrow_by_dlpack(nb::handle array, std::string_view name);

  std::vector<std::unique_ptr<Py_buffer, Release>> views_;
  std::vector<nb::object> kept_;
  std::vector<Array> arrays_;
};

}  // namespace antiphon::python
