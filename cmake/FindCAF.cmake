# Finds the core of the C++ Actor Framework, whose 0.17 packages have no CMake config.
# Defines CAF::core.

# Set CAF_ROOT to the prefix of another copy.

find_path(CAF_INCLUDE_DIR caf/config.hpp)
find_library(CAF_CORE_LIBRARY caf_core)
mark_as_advanced(CAF_INCLUDE_DIR CAF_CORE_LIBRARY)

set(CAF_VERSION 0)
if(CAF_INCLUDE_DIR)
  file(READ ${CAF_INCLUDE_DIR}/caf/config.hpp caf_config)
  set(caf_build_config "")
  if(EXISTS ${CAF_INCLUDE_DIR}/caf/detail/build_config.hpp)
    file(READ ${CAF_INCLUDE_DIR}/caf/detail/build_config.hpp caf_build_config)
  endif()
  # In 1.1.0, the number CAF_VERSION is wrong. For the same reason, code tests CAF_MAJOR_VERSION.
  if(caf_build_config MATCHES "#define CAF_VERSION_STR \"([0-9.]+)")
    set(CAF_VERSION ${CMAKE_MATCH_1})
  elseif(caf_config MATCHES "#define CAF_VERSION ([0-9]+)")
    math(EXPR caf_major "${CMAKE_MATCH_1} / 10000")
    math(EXPR caf_minor "${CMAKE_MATCH_1} / 100 % 100")
    math(EXPR caf_patch "${CMAKE_MATCH_1} % 100")
    set(CAF_VERSION ${caf_major}.${caf_minor}.${caf_patch})
  endif()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(
  CAF
  REQUIRED_VARS CAF_CORE_LIBRARY CAF_INCLUDE_DIR
  VERSION_VAR CAF_VERSION
  HANDLE_VERSION_RANGE)

if(CAF_FOUND AND NOT TARGET CAF::core)
  add_library(CAF::core UNKNOWN IMPORTED)
  set_target_properties(CAF::core PROPERTIES IMPORTED_LOCATION ${CAF_CORE_LIBRARY}
                                             INTERFACE_INCLUDE_DIRECTORIES ${CAF_INCLUDE_DIR})
endif()
