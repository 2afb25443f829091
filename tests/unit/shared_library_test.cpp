#include "runtime/system/shared_library.hpp"
#include "tests/support/check.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>

namespace test {
namespace {

using antiphon::SharedLibrary;

BOOST_AUTO_TEST_SUITE(shared_library)

BOOST_AUTO_TEST_CASE(an_added_folder_is_searched_after_the_systems) {
  Dl_info math{};
  BOOST_REQUIRE(dladdr(dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt"), &math) != 0);
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("library-test-" + std::to_string(getpid()));
  create_directories(folder);
  std::filesystem::create_symlink(math.dli_fname, folder / "libonly-here.so");

  const auto load = [] { return SharedLibrary("The library", "libonly-here.so").has("cbrt"); };
  CHECK_FAILS(load, unsupported, "The library cannot be loaded", "libonly-here.so");
  SharedLibrary::add_folder(folder);
  CHECK(load());
  remove_all(folder);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
