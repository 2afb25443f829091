add_executable(antiphon-info info.cpp)
target_link_libraries(antiphon-info PRIVATE antiphon::antiphon fmt::fmt)
# A relative RPATH finds the library under any prefix.
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(antiphon-info PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
install(TARGETS antiphon-info OPTIONAL)
