# A user's project. It fetches Antiphon from `repository` if that is set, and otherwise finds an
# installed copy.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(repository)
  include(FetchContent)
  FetchContent_Declare(antiphon GIT_REPOSITORY ${repository} GIT_TAG ${commit})
  FetchContent_MakeAvailable(antiphon)
else()
  find_package(antiphon 0.1 REQUIRED)
endif()
add_executable(hello ${source}/examples/hello.cpp)
target_link_libraries(hello PRIVATE antiphon::antiphon)

# Each header compiles alone.
if(check_headers)
  file(GLOB_RECURSE headers RELATIVE ${source}/include ${source}/include/antiphon/*.hpp)
  list(FILTER headers EXCLUDE REGEX /detail/)
  # The integration tests include these headers first, which checks them too.
  list(REMOVE_ITEM headers antiphon/asio.hpp antiphon/caf.hpp antiphon/mpi.hpp)
  foreach(header IN LISTS headers)
    file(WRITE ${PROJECT_BINARY_DIR}/${header}.cpp "#include <${header}>\n")
    target_sources(hello PRIVATE ${PROJECT_BINARY_DIR}/${header}.cpp)
  endforeach()
endif()
