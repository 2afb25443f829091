# Finds standalone Asio, which is only headers. Defines Asio::asio.

find_path(Asio_INCLUDE_DIR asio/io_context.hpp)
mark_as_advanced(Asio_INCLUDE_DIR)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Asio REQUIRED_VARS Asio_INCLUDE_DIR)

if(Asio_FOUND AND NOT TARGET Asio::asio)
  add_library(Asio::asio INTERFACE IMPORTED)
  set_target_properties(Asio::asio PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${Asio_INCLUDE_DIR})
  target_compile_definitions(
    Asio::asio
    INTERFACE ASIO_STANDALONE
              # Or it would export its symbols, and mix with a host program's other version.
              ASIO_DISABLE_VISIBILITY
              # Version 1.22 does not see that Clang has them.
              ASIO_HAS_CO_AWAIT ASIO_HAS_STD_COROUTINE)
endif()
