#include "runtime/system/shared_library.hpp"

#include <antiphon/error.hpp>

#include <fmt/format.h>

#include <dlfcn.h>

#include <mutex>
#include <vector>

namespace antiphon {
namespace {

struct LibraryFolders {
  std::mutex mutex;
  std::vector<std::string> paths;
};

LibraryFolders& library_folders() {
  static LibraryFolders folders;
  return folders;
}

}  // namespace

SharedLibrary::SharedLibrary(std::string title, const char* file)
    : title_(std::move(title)), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) {
    return;
  }
  const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread
  const std::scoped_lock lock(library_folders().mutex);
  for (const std::string& folder : library_folders().paths) {
    handle_ = dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      return;
    }
  }
  throw Error(ErrorCode::unsupported, "", fmt::format("{} cannot be loaded: {}", title_, reason));
}

SharedLibrary SharedLibrary::loaded_or(const std::string& title, const char* symbol,
                                       const char* file) {
  SharedLibrary loaded(title, nullptr);
  return loaded.has(symbol) ? std::move(loaded) : SharedLibrary(title, file);
}

void SharedLibrary::add_folder(std::string folder) {
  const std::scoped_lock lock(library_folders().mutex);
  library_folders().paths.push_back(std::move(folder));
}

bool SharedLibrary::is_loaded(const char* file) noexcept {
  return dlopen(file, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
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
