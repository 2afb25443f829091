find_package(Boost REQUIRED CONFIG COMPONENTS unit_test_framework)

# clang-tidy looks for it beside a unity build's generated sources.
configure_file(.clang-tidy .clang-tidy COPYONLY)

add_library(test_support OBJECT support/check.cpp support/main.cpp support/process.cpp
                                support/reference.cpp)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_options(test_support PRIVATE -ffp-contract=off)
target_link_libraries(test_support PUBLIC Boost::unit_test_framework fmt::fmt Threads::Threads)
# The tests' own code gains nothing from -O3, and takes twice as long to compile with it.
target_compile_options(test_support PUBLIC $<$<CONFIG:Release>:-O1>)

# The library's insides.
add_executable(
  unit_tests
  simulation/collectives_test.cpp
  simulation/failures_test.cpp
  simulation/messages_test.cpp
  simulation/simulation.cpp
  unit/backlog_test.cpp
  unit/channel_test.cpp
  unit/combinators_test.cpp
  unit/future_test.cpp
  unit/future_threads_test.cpp
  unit/heap_test.cpp
  unit/kernels_test.cpp
  unit/lost_peer_test.cpp
  unit/reduce_op_test.cpp
  unit/runtime_test.cpp
  unit/schedules_test.cpp
  unit/types_test.cpp)
target_link_libraries(unit_tests PRIVATE antiphon_objects test_support)
if(ANTIPHON_SANITIZE MATCHES undefined)
  # UBSan opens a pipe to check a virtual call, and reports the call if it cannot.
  set(exceptions --run_test=!runtime/running_out_of_descriptors_is_an_error_at_whichever_step)
endif()
foreach(suite IN ITEMS backlog channel combinators future future_threads heap kernels lost_peer reduce_op
                       runtime schedules types simulated_collectives simulated_failures
                       simulated_messages)
  add_test(NAME unit.${suite} COMMAND unit_tests --run_test=${suite} ${exceptions})
endforeach()

# The public API alone: one suite, for every transport.
add_executable(
  conformance_tests
  conformance/all_reduce_test.cpp
  conformance/bad_input_test.cpp
  conformance/collectives_test.cpp
  conformance/conformance.cpp
  conformance/ending_test.cpp
  conformance/messages_test.cpp)
target_link_libraries(conformance_tests PRIVATE antiphon::antiphon test_support)

# Each runs twice: as users have it, and with every operation going by the transport actors and
# the worker, which small ones otherwise bypass.
function(add_conformance_test name)
  add_test(NAME conformance.${name} COMMAND ${CMAKE_COMMAND} -E env ${ARGN})
  add_test(NAME conformance.${name}.mailed COMMAND ${CMAKE_COMMAND} -E env ANTIPHON_INLINE_BYTES=0
                                                   ${ARGN})
endfunction()

set(rank_counts 1 2 3 5 8)
if(ANTIPHON_SANITIZE)
  set(rank_counts 1 2 3) # More take minutes there. `two_hosts` and the simulator have them.
endif()
set(conformance $<TARGET_FILE:conformance_tests>)
foreach(ranks IN LISTS rank_counts)
  add_conformance_test(threads.${ranks} ANTIPHON_TEST_RANKS=${ranks} ${conformance})
endforeach()

if(ANTIPHON_WITH_MPI)
  include(UnderMpirun.cmake)
endif()

if(NOT ANTIPHON_SANITIZE)
  include(Docs.cmake)
  add_test(
    NAME package
    COMMAND ${CMAKE_COMMAND} -D build=${PROJECT_BINARY_DIR} -D source=${PROJECT_SOURCE_DIR}
            -D generator=${CMAKE_GENERATOR} -D compiler=${CMAKE_CXX_COMPILER}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/package/run.cmake)
endif()
