include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/antiphon)
get_target_property(library_type antiphon TYPE)

# So that it still finds a CAF that is not the system's.
set_target_properties(antiphon PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS antiphon EXPORT antiphon-targets)
if(ANTIPHON_WITH_MPI)
  install(DIRECTORY include/antiphon TYPE INCLUDE)
else()
  install(DIRECTORY include/antiphon TYPE INCLUDE PATTERN mpi.hpp EXCLUDE)
endif()
install(EXPORT antiphon-targets NAMESPACE antiphon:: DESTINATION ${config_dir})

configure_package_config_file(cmake/antiphon-config.cmake.in antiphon-config.cmake
                              INSTALL_DESTINATION ${config_dir})
# A program's source works with every later release. Its binary needs the same SOVERSION.
write_basic_package_version_file(antiphon-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/antiphon-config.cmake
              ${PROJECT_BINARY_DIR}/antiphon-config-version.cmake cmake/FindCAF.cmake
              cmake/FindPrometheusCore.cmake
        DESTINATION ${config_dir})

# Its paths are relative, since `cmake --install --prefix` can choose another prefix.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
string(REGEX REPLACE /$ "" pc_to_prefix ${pc_to_prefix})
if(library_type STREQUAL STATIC_LIBRARY)
  set(libraries ${dependencies})
  list(FILTER libraries EXCLUDE REGEX "^(Threads::|MPI::|dl$)")
  list(TRANSFORM libraries REPLACE .+ "$<TARGET_LINKER_FILE:\\0>")
  list(JOIN libraries " " pc_options)
  string(APPEND pc_options " -pthread -ldl -lrt")
else()
  # So that the program runs without LD_LIBRARY_PATH, as one that CMake links does.
  set(pc_options [[-Wl,-rpath,${libdir}]])
endif()
configure_file(cmake/antiphon.pc.in antiphon.pc.in @ONLY)
file(GENERATE OUTPUT antiphon-$<CONFIG>.pc INPUT ${PROJECT_BINARY_DIR}/antiphon.pc.in)
install(FILES ${PROJECT_BINARY_DIR}/antiphon-$<CONFIG>.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig RENAME antiphon.pc)

if(PROJECT_IS_TOP_LEVEL)
  include(Package)
endif()
