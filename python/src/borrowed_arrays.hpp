#pragma once

#include "python/src/bindings.hpp"
#include "python/src/layout.hpp"

#include <memory>

namespace antiphon::python {

enum class Access : bool { read, write };

/// The arrays that an operation has borrowed from Python. They can be neither freed nor resized
/// until `release`. Every method needs the GIL.
class BorrowedArrays {
 public:
  /// Borrows an array with the buffer protocol or DLPack, which errors call `name`. If no `Buffer`
  /// can describe the array, returns the buffer of a copy. Throws `Error`, or what the array
  /// raises.
  Buffer add(nb::handle array, Access access, std::string_view name);
  /// Like `add`, but it copies every array that is not contiguous, and refuses one on a GPU.
  Buffer add_contiguous_on_host(nb::handle array, Access access, std::string_view name);
  /// Borrows the parts of a message for reading: one array, or a list or tuple of arrays.
  Parts add_parts(nb::handle arrays, std::string_view name);
  /// Borrows an array for long-term use, which rules out a copy. Also returns its shape.
  std::pair<Buffer, std::vector<std::size_t>> add_without_copy(nb::handle array,
                                                               std::string_view name);
  void keep_alive(nb::handle object) { kept_.push_back(nb::borrow(object)); }

  [[nodiscard]] bool empty() const noexcept { return arrays_.empty(); }
  [[nodiscard]] bool has_copies() const noexcept;
  /// Whether an array that is written here overlaps any array of `other`, in host memory.
  [[nodiscard]] bool writes_memory_of(const BorrowedArrays& other) const;

  /// Fills the copies, just before the operation starts.
  void copy_in() const;
  /// Writes the copies of outputs to their arrays, once the operation has succeeded.
  void copy_back() const;
  /// Releases the arrays. That can run any Python code, and so let other threads run.
  void release() noexcept;

 private:
  struct Release {
    void operator()(Py_buffer* view) const noexcept;
  };

  struct Array {
    Layout layout;
    std::unique_ptr<std::byte[]> copy;  ///< Null if the operation uses the array itself.
    Access access;
  };

  /// Adds `buffer`, or without one, a copy of the array.
  Buffer add_or_copy(Layout layout, std::optional<Buffer> buffer, Access access);
  Layout borrow(nb::handle array, Access access, std::string_view name);
  Layout borrow_by_buffer_protocol(nb::handle array, std::string_view name);
  Layout borrow_by_dlpack(nb::handle array, std::string_view name);

  std::vector<std::unique_ptr<Py_buffer, Release>> views_;
  std::vector<nb::object> kept_;
  std::vector<Array> arrays_;
};

}  // namespace antiphon::python
