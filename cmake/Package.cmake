# One Debian package, with the library, its headers and antiphon-info.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME libantiphon-dev)
set(CPACK_PACKAGE_CONTACT Antiphon CACHE STRING "The maintainer that the package names")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libasio-dev, libcaf-dev, libopenmpi-dev, openmpi-bin")
if(library_type STREQUAL STATIC_LIBRARY)
  # A program then links these itself.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcaf-dev, libfmt-dev, libhwy-dev, libssl-dev, prometheus-cpp-dev")
  if(ANTIPHON_WITH_MPI)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libopenmpi-dev")
  endif()
endif()
include(CPack)
