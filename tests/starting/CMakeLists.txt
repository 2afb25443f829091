# Tests of how a job starts, and of its secure defaults. They use only the public API.

add_executable(settings_tests settings_test.cpp)
target_link_libraries(settings_tests PRIVATE antiphon::antiphon test_support)
add_test(NAME starting.settings COMMAND settings_tests)

add_executable(starting_rank rank.cpp packet_capture.cpp)
target_include_directories(starting_rank PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(starting_rank PRIVATE antiphon::antiphon fmt::fmt)

set(cases addresses_as_typed default_route encryption master_on_localhost nat rank_only_launchers
          slurm_batch slurm_rank_0_elsewhere users warnings)
# Open MPI keeps memory until exit, which a sanitizer would report.
if(ANTIPHON_WITH_MPI AND NOT ANTIPHON_SANITIZE)
  target_compile_definitions(starting_rank PRIVATE WITH_MPI)
  target_link_libraries(starting_rank PRIVATE MPI::MPI_CXX)
  list(APPEND cases mpi_starts_alone)
endif()
foreach(case IN LISTS cases)
  add_test(NAME starting.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cases.sh ${case} $<TARGET_FILE:starting_rank>)
  set_tests_properties(starting.${case} PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
endforeach()
