#include "python/src/borrowed_arrays.hpp"

#include <antiphon/cuda.hpp>

#include "python/src/dlpack.hpp"

#include <bit>

namespace antiphon::python {
namespace {

using nb::dlpack::dtype_code;

std::optional<DataType> number_type(dtype_code code, std::size_t bytes) {
  const auto* const found = std::ranges::find_if(number_kinds, [&](NumberKind kind) {
    return kind.code == code && size_of(kind.type) == bytes;
  });
  return found != number_kinds.end() ? std::optional(found->type) : std::nullopt;
}

/// The type for a format of PEP 3118. Anything but a number in this machine's byte order is opaque.
ElementType type_of(std::string_view format, std::size_t bytes) {
  static_assert(std::endian::native == std::endian::little);
  const std::string_view plain = format.substr(format.find_first_of("@=<") == 0 ? 1 : 0);
  const auto is_one_of = [&](std::string_view letters) {
    return plain.size() == 1 && letters.find(plain) != std::string_view::npos;
  };
  if (plain == "B" && bytes != 1) {  // The format of ctypes' unions and packed structures.
    return ElementType::opaque(static_cast<std::uint32_t>(bytes), format);
  }
  const auto type = is_one_of("efd")                 ? number_type(dtype_code::Float, bytes)
                    : is_one_of("bhilqn")            ? number_type(dtype_code::Int, bytes)
                    : is_one_of("BHILQNc")           ? number_type(dtype_code::UInt, bytes)
                    : is_one_of("?")                 ? number_type(dtype_code::Bool, bytes)
                    : plain == "Zf" || plain == "Zd" ? number_type(dtype_code::Complex, bytes)
                                                     : std::nullopt;
  return type ? *type : ElementType::opaque(static_cast<std::uint32_t>(bytes), format);
}

/// `strides` count in multiples of `unit` bytes. They are null for a contiguous array.
template <class Integer>
void set_dimensions(Layout& layout, int count, const Integer* sizes, const Integer* strides,
                    std::size_t unit) {
  layout.item_bytes = layout.type.size();
  layout.dimensions.resize(static_cast<std::size_t>(count));
  for (auto dense = static_cast<std::ptrdiff_t>(layout.type.size()); count-- > 0;
       dense *= sizes[count]) {
    layout.dimensions[static_cast<std::size_t>(count)] = {
        static_cast<std::size_t>(sizes[count]),
        strides != nullptr ? strides[count] * static_cast<std::ptrdiff_t>(unit) : dense};
  }
}

}  // namespace

void BorrowedArrays::Release::operator()(Py_buffer* view) const noexcept {
  hang_if_finalizing([view] {
    PyBuffer_Release(view);
    return true;
  });
  delete view;
}

Buffer BorrowedArrays::add(nb::handle array, Access access, std::string_view name) {
  Layout layout = borrow(array, access, name);
  const std::optional<Buffer> buffer = layout.as_buffer();
  if (!buffer && layout.device != Device()) {
    reject("`{}` is on a GPU, and neither contiguous nor made of evenly spaced rows", name);
  }
  return add_or_copy(std::move(layout), buffer, access);
}

Buffer BorrowedArrays::add_contiguous_on_host(nb::handle array, Access access,
                                              std::string_view name) {
  Layout layout = borrow(array, access, name);
  if (layout.device != Device()) {
    reject("`{}` is on a GPU; expected an array in host memory", name);
  }
  const std::optional<Buffer> buffer = layout.as_buffer();
  return add_or_copy(std::move(layout), buffer && buffer->contiguous() ? buffer : std::nullopt,
                     access);
}

Buffer BorrowedArrays::add_or_copy(Layout layout, std::optional<Buffer> buffer, Access access) {
  std::unique_ptr<std::byte[]> copy;
  if (!buffer) {
    copy = std::make_unique_for_overwrite<std::byte[]>(layout.count() * layout.type.size());
    buffer.emplace(copy.get(), layout.count(), layout.type);
  }
  arrays_.push_back({std::move(layout), std::move(copy), access});
  return *buffer;
}

Parts BorrowedArrays::add_parts(nb::handle arrays, std::string_view name) {
  Parts parts;
  if (!is_list(arrays)) {
    parts.add(add(arrays, Access::read, name));
    return parts;
  }
  for (std::size_t index = 0; const nb::handle array : arrays) {
    parts.add(add(array, Access::read, fmt::format("{}[{}]", name, index++)));
  }
  return parts;
}

std::pair<Buffer, std::vector<std::size_t>> BorrowedArrays::add_without_copy(
    nb::handle array, std::string_view name) {
  const Layout layout = borrow(array, Access::write, name);
  const auto buffer = layout.as_buffer();
  if (!buffer) {
    reject("`{}` is not contiguous", name);
  }
  std::vector<std::size_t> shape(layout.dimensions.size());
  std::ranges::transform(layout.dimensions, shape.begin(), &Layout::Dimension::size);
  return {*buffer, shape};
}

bool BorrowedArrays::has_copies() const noexcept {
  return std::ranges::any_of(arrays_, [](const Array& array) { return array.copy != nullptr; });
}

bool BorrowedArrays::writes_memory_of(const BorrowedArrays& other) const {
  return std::ranges::any_of(arrays_, [&](const Array& own) {
    return own.access == Access::write && own.layout.device == Device() &&
           std::ranges::any_of(other.arrays_, [&](const Array& array) {
             return array.layout.device == Device() && own.layout.overlaps(array.layout);
           });
  });
}

void BorrowedArrays::copy_in() const {
  for (const Array& array : arrays_) {
    if (array.copy) {
      array.layout.pack(array.copy.get());
    }
  }
}

void BorrowedArrays::copy_back() const {
  for (const Array& array : arrays_) {
    if (array.copy && array.access == Access::write) {
      array.layout.unpack(array.copy.get());
    }
  }
}

void BorrowedArrays::release() noexcept {
  if (views_.empty() && kept_.empty()) {
    return;
  }
  BorrowedArrays released = std::exchange(*this, {});
  for (nb::object& object : released.kept_) {
    hang_if_finalizing([&] {
      Py_DECREF(object.release().ptr());
      return true;
    });
  }
}

Layout BorrowedArrays::borrow(nb::handle array, Access access, std::string_view name) {
  Layout layout = PyObject_CheckBuffer(array.ptr()) != 0 ? borrow_by_buffer_protocol(array, name)
                                                         : borrow_by_dlpack(array, name);
  if (layout.type.size() == 0) {
    reject("`{}` has elements without a size", name);
  }
  if (layout.data == nullptr && layout.count() > 0) {
    reject("`{}` has elements, but no memory", name);
  }
  if (access == Access::write && layout.is_read_only) {
    reject("`{}` is read-only, and the operation writes it", name);
  }
  if (access == Access::write && layout.repeats_elements()) {
    reject("`{}` has a stride of 0, so it cannot be written", name);
  }
  return layout;
}

Layout BorrowedArrays::borrow_by_buffer_protocol(nb::handle array, std::string_view name) {
  Py_buffer& view = *views_.emplace_back(new Py_buffer{});
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
    const nb::python_error error;  // Takes the exception, before other calls can clear it.
    if (!error.matches(PyExc_Exception)) {
      throw nb::python_error(error);
    }
    if (!nb::hasattr(array.type(), "__dlpack__") ||
        nb::hasattr(array.type(), "__array_interface__")) {
      reject("`{}` cannot be used as a buffer: {}", name, describe(error.value()));
    }
    return borrow_by_dlpack(array, name);  // For example, the array is on a GPU.
  }
  const std::string_view format = view.format != nullptr ? view.format : "B";
  if (std::cmp_greater(view.itemsize, std::numeric_limits<std::uint32_t>::max())) {
    reject("`{}` has elements of 4 GiB or more", name);
  }
  Layout layout;
  layout.data = static_cast<std::byte*>(view.buf);
  layout.type = type_of(format, static_cast<std::size_t>(view.itemsize));
  if (layout.type.data_type() == DataType::opaque &&
      nb::cast<bool>(call_python("antiphon._arrays", "holds_pointers", array, format))) {
    reject("`{}` holds Python objects or pointers, which mean nothing to another rank", name);
  }
  layout.is_read_only = view.readonly != 0;
  set_dimensions(layout, view.ndim, view.shape, view.strides, 1);
  return layout;
}

Layout BorrowedArrays::borrow_by_dlpack(nb::handle array, std::string_view name) {
  if (!nb::hasattr(array, "__dlpack__")) {
    reject("`{}` is of the type {}, which has neither the buffer protocol nor DLPack", name,
           nb::inst_name(array).c_str());
  }
  const auto [capsule, stream] = nb::cast<std::pair<nb::object, std::uintptr_t>>(
      call_python("antiphon._arrays", "export", array));
  keep_alive(capsule);  // A capsule that has not been consumed owns its tensor.
  const auto contents = [&capsule = capsule](const char* kind) {
    return PyCapsule_IsValid(capsule.ptr(), kind) != 0 ? PyCapsule_GetPointer(capsule.ptr(), kind)
                                                       : nullptr;
  };
  const auto* const versioned = static_cast<const VersionedTensor*>(contents("dltensor_versioned"));
  const auto* const plain = static_cast<const nb::dlpack::dltensor*>(contents("dltensor"));
  if (versioned != nullptr ? versioned->major != 1 : plain == nullptr) {
    reject("the `__dlpack__` of `{}` gave no unused capsule of DLPack 0 or 1", name);
  }
  const auto& tensor = versioned != nullptr ? versioned->tensor : *plain;

  Layout layout;
  switch (tensor.device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: break;
    case nb::device::cuda::value:
      layout.device = {DeviceType::cuda, tensor.device.device_id};
      break;
    case nb::device::cuda_managed::value:  // DLPack gives managed memory the index 0.
      layout.device = detail::cuda_device_of(tensor.data);
      break;
    default: reject("`{}` is on a device that is neither the CPU nor a CUDA device", name);
  }
  const auto [code, bits, lanes] = tensor.dtype;
  const std::uint32_t bytes = std::uint32_t{bits} * lanes / 8;
  const auto number = lanes == 1 ? number_type(dtype_code{code}, bytes) : std::nullopt;
  layout.type =
      number ? *number : ElementType::opaque(bytes, fmt::format("DLPack {} {}", code, bits));
  layout.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  layout.stream = {std::bit_cast<void*>(stream)};
  layout.is_read_only =
      versioned != nullptr && (versioned->flags & VersionedTensor::read_only) != 0;
  set_dimensions(layout, tensor.ndim, tensor.shape, tensor.strides, bytes);
  return layout;
}

}  // namespace antiphon::python
