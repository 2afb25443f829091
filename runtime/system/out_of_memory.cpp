#include "runtime/system/out_of_memory.hpp"

#include <antiphon/error.hpp>

namespace antiphon {

std::exception_ptr out_of_memory_error() noexcept {
  // Never destroyed, since the destructor of a static object may still fail a future.
  static const auto& error =
      *new std::exception_ptr(  // NOLINT(bugprone-unhandled-exception-at-new)
          std::make_exception_ptr(Error(ErrorCode::resource_exhausted, "", "out of memory")));
  return error;
}

namespace {

[[maybe_unused]] const bool is_error_preallocated = out_of_memory_error() != nullptr;

}  // namespace

}  // namespace antiphon
