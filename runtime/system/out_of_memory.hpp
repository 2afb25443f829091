#pragma once

#include <exception>

namespace antiphon {

/// A `resource_exhausted` error that was made when the library was loaded. It is for failing a
/// future when there is no memory for a better message.
[[nodiscard]] std::exception_ptr out_of_memory_error() noexcept;

}  // namespace antiphon
