#include "runtime/system/shared_library.hpp"

#include <antiphon/error.hpp>

#include <fmt/core.h>

#include <dlfcn.h>

namespace antiphon {

SharedLibrary::SharedLibrary(std::string title, const char* file)
    : title_(std::move(title)), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    const char* const reason = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread
    throw Error(ErrorCode::unsupported, "", fmt::format("{} cannot be loaded: {}", title_, reason));
  }
}

bool SharedLibrary::has(const char* symbol) const noexcept {
  return dlsym(handle_, symbol) != nullptr;
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* const address = dlsym(handle_, symbol);
  if (address == nullptr) {
    throw Error(ErrorCode::unsupported, "",
                fmt::format("{} has no {}: it is too old, or another library", title_, symbol));
  }
  return address;
}

}  // namespace antiphon
