// Turns `std::bad_alloc` into `ErrorCode::resource_exhausted`, at the public entry points.
#pragma once

#include <antiphon/comm_hook.hpp>
#include <antiphon/error.hpp>

#include "runtime/system/out_of_memory.hpp"

#include <exception>
#include <new>
#include <utility>

namespace antiphon {

/// `std::current_exception()`, with a `std::bad_alloc` replaced by an `Error` for `operation`.
inline std::exception_ptr current_failure(const char* operation) noexcept try {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return std::make_exception_ptr(
        Error(ErrorCode::resource_exhausted, operation, "out of memory"));
  } catch (...) {
    return std::current_exception();
  }
} catch (const std::bad_alloc&) {
  return out_of_memory_error();
}

/// Returns `function()`. If that throws, throws `current_failure(operation)`.
template <class Function>
auto translate_bad_alloc(const char* operation, Function function) try {
  return function();
} catch (...) {
  std::rethrow_exception(current_failure(operation));
}

/// Allocates the shared copy of a built-in hook.
template <class Kind>
Hook make_hook(Kind hook) {
  return translate_bad_alloc("Hook", [&] { return Hook(std::move(hook)); });
}

}  // namespace antiphon
