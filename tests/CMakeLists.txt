find_package(Boost REQUIRED CONFIG COMPONENTS unit_test_framework)

# clang-tidy looks for its configuration beside a unity build's generated sources.
configure_file(.clang-tidy .clang-tidy COPYONLY)

add_library(
  test_support OBJECT
  support/check.cpp
  support/hook_formulas.cpp
  support/main.cpp
  support/process.cpp
  support/random_collective.cpp
  support/reference.cpp
  support/sockets.cpp)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_options(test_support PRIVATE -ffp-contract=off)
string(LENGTH "${ANTIPHON_SANITIZE}" sanitized)
target_compile_definitions(test_support PUBLIC ANTIPHON_SANITIZED=$<BOOL:${sanitized}>)
target_link_libraries(test_support PUBLIC Boost::unit_test_framework fmt::fmt Threads::Threads)
# The tests' own code gains nothing from -O3, and takes twice as long to compile with it.
target_compile_options(test_support PUBLIC $<$<CONFIG:Release>:-O$<NOT:$<BOOL:$<TARGET_PROPERTY:UNOPTIMISED>>>>)
# Under a sanitizer, even -O1 adds more time to a suite's compilation than it saves in its run. The
# library and the reference implementations are still optimised.
if(ANTIPHON_SANITIZE)
  target_compile_options(test_support INTERFACE -O0)
endif()
if(ANTIPHON_SANITIZE MATCHES thread)
  target_sources(test_support PRIVATE support/exception_ordering.cpp)
  target_link_options(test_support INTERFACE LINKER:--wrap=__cxa_end_catch
                      LINKER:--wrap=_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv)
endif()

# Precompiles check.hpp, whose parsing takes about 40% of a suite's compilation unless a unity build
# shares it. Use this only if all sources of the target include check.hpp, or it could hide a
# forgotten include.
function(precompile_check_header target)
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/check.hpp)
  endif()
endfunction()

# For the tests that measure the heap. glibc counts the freed blocks in a thread's cache as in use.
set(exact_heap GLIBC_TUNABLES=glibc.malloc.tcache_count=0)

# The simulator has one thread, so ThreadSanitizer would find nothing.
if(NOT ANTIPHON_SANITIZE MATCHES thread)
  add_subdirectory(simulation)
endif()
if(ANTIPHON_BUILD_FUZZERS OR (CMAKE_CXX_COMPILER_ID STREQUAL Clang AND NOT ANTIPHON_SANITIZE))
  add_subdirectory(fuzz)
endif()

# Unit tests, which may use the library's internal headers.
set(suites cgroup channel cma combinators coroutines diagnostics future future_threads heap joining lost_peer
           runtime security tcp_links)
add_executable(
  unit_tests
  unit/cgroup_test.cpp
  unit/channel_test.cpp
  unit/cma_test.cpp
  unit/combinators_test.cpp
  unit/coroutine_test.cpp
  unit/diagnostics_test.cpp
  unit/future_test.cpp
  unit/future_threads_test.cpp
  unit/heap_test.cpp
  unit/joining_test.cpp
  unit/lost_peer_test.cpp
  unit/runtime_test.cpp
  unit/security_test.cpp
  unit/tcp_test.cpp)
# These suites use next to no threads.
if(NOT ANTIPHON_SANITIZE MATCHES thread)
  list(APPEND suites hook_kernels hook_names hook_states kernels launch_order launcher matching metrics reduce_op
                     region schedules shared_library types)
  target_sources(
    unit_tests
    PRIVATE unit/matching_test.cpp
            unit/hook_kernels_test.cpp
            unit/hooks_test.cpp
            unit/kernels_test.cpp
            unit/launch_order_test.cpp
            unit/launcher_test.cpp
            unit/metrics_test.cpp
            unit/reduce_op_test.cpp
            unit/region_test.cpp
            unit/schedules_test.cpp
            unit/shared_library_test.cpp
            unit/types_test.cpp)
endif()
target_link_libraries(unit_tests PRIVATE antiphon_objects nlohmann_json::nlohmann_json test_support)
target_compile_definitions(unit_tests PRIVATE ANTIPHON_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_compile_options(unit_tests PRIVATE -ffp-contract=off)
precompile_check_header(unit_tests)
if(ANTIPHON_SANITIZE MATCHES undefined)
  # UBSan opens a pipe to check a virtual call, and reports the call if no descriptor is left.
  set(exceptions --run_test=!runtime/running_out_of_descriptors_is_an_error_at_whichever_step
                 --run_test=!lost_peer/a_rank_without_descriptors_fails_by_itself_and_accuses_nobody)
endif()
foreach(suite IN LISTS suites)
  add_test(NAME unit.${suite} COMMAND unit_tests --run_test=${suite} ${exceptions})
  set_tests_properties(unit.${suite} PROPERTIES ENVIRONMENT ${exact_heap})
endforeach()
set_tests_properties(unit.cma PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")

add_library(ranks OBJECT conformance/conformance.cpp)
target_link_libraries(ranks PUBLIC test_support)

# The conformance suite uses only the public API, and runs on every transport and device.
add_library(
  conformance_suite OBJECT
  conformance/all_reduce_test.cpp
  conformance/bad_input_test.cpp
  conformance/blocks_test.cpp
  conformance/collectives_test.cpp
  conformance/custom_reduction_test.cpp
  conformance/deadlines_test.cpp
  conformance/cancel_and_shutdown_test.cpp
  conformance/exchanges_test.cpp
  conformance/extreme_values_test.cpp
  conformance/groups_test.cpp
  conformance/hooks_test.cpp
  conformance/messages_test.cpp
  conformance/recovery_test.cpp
  conformance/reducer_test.cpp
  conformance/stream_test.cpp)
target_link_libraries(conformance_suite PRIVATE test_support)
precompile_check_header(conformance_suite)
add_executable(conformance_tests)
target_link_libraries(conformance_tests PRIVATE antiphon::antiphon conformance_suite ranks test_support)

function(add_conformance_test name)
  add_test(NAME conformance.${name} COMMAND ${CMAKE_COMMAND} -E env ${ARGN})
endfunction()

# Adds a test for each of `rank_counts`, with <n> in the command replaced by the count. For each of
# `mailbox_rank_counts`, adds one in which every message between actors goes through CAF's mailbox.
function(add_conformance_tests name)
  foreach(ranks IN LISTS rank_counts)
    list(TRANSFORM ARGN REPLACE <n> ${ranks} OUTPUT_VARIABLE command)
    add_conformance_test(${name}.${ranks} ${command})
  endforeach()
  foreach(ranks IN LISTS mailbox_rank_counts)
    list(TRANSFORM ARGN REPLACE <n> ${ranks} OUTPUT_VARIABLE command)
    add_conformance_test(${name}.${ranks}.mailboxes ANTIPHON_TEST_MAILBOXES=1 ${command})
  endforeach()
endfunction()

set(rank_counts 1 2 3 5 8)
set(mailbox_rank_counts 3)
if(ANTIPHON_SANITIZE)
  # More ranks take minutes under a sanitizer. The tests on two hosts and the simulator cover them.
  set(rank_counts 3)
  set(mailbox_rank_counts 2)
endif()
set(conformance $<TARGET_FILE:conformance_tests>)
foreach(transport IN ITEMS shm tcp)
  add_conformance_tests(threads.${transport} ANTIPHON_TRANSPORT=${transport} ANTIPHON_TEST_RANKS=<n>
                        ${conformance})
endforeach()

# No message is eager, and every collective with data takes the path of large ones.
add_conformance_test(threads.shm.3.rendezvous ANTIPHON_TRANSPORT=shm ANTIPHON_INLINE_BYTES=0
                     ANTIPHON_TEST_RANKS=3 ${conformance})
# Under a sanitizer, the run on two hosts covers TLS.
if(NOT ANTIPHON_SANITIZE)
  add_conformance_test(threads.tls.2 ANTIPHON_TRANSPORT=tcp ANTIPHON_TLS=1 ANTIPHON_TEST_RANKS=2 ${conformance})
  add_conformance_test(threads.shm.1.mailboxes ANTIPHON_TEST_MAILBOXES=1 ANTIPHON_TEST_RANKS=1 ${conformance})
endif()

add_test(NAME scripts.check_includes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_includes.sh)

add_subdirectory(elastic)
add_subdirectory(examples)
add_subdirectory(gpu)
add_subdirectory(integration)
add_subdirectory(parameter_server)
add_subdirectory(rpc)
add_subdirectory(starting)

add_executable(program_tests programs/exit_test.cpp programs/slow_link_test.cpp programs/warnings_test.cpp)
target_link_libraries(program_tests PRIVATE antiphon::antiphon test_support)
foreach(suite IN ITEMS exits warnings)
  add_test(NAME programs.${suite} COMMAND program_tests --run_test=${suite})
endforeach()

add_executable(static_runtime programs/static_runtime.cpp)
target_link_libraries(static_runtime PRIVATE antiphon::antiphon)
add_test(NAME programs.static_runtime COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu/ranks.sh 2 $<TARGET_FILE:static_runtime>)
set_tests_properties(programs.static_runtime PROPERTIES PASS_REGULAR_EXPRESSION "recv_stream: .*rank 1 has failed")

add_executable(hanging_job programs/hanging_job.cpp)
target_link_libraries(hanging_job PRIVATE antiphon::antiphon)
add_test(NAME programs.flight_records COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs/flight_records.sh
                                              $<TARGET_FILE:antiphon-info> $<TARGET_FILE:hanging_job>)

# Kills and stops real processes.
add_executable(antiphon-fault-injection fault_injection/main.cpp fault_injection/rank.cpp support/sockets.cpp)
target_include_directories(antiphon-fault-injection PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(antiphon-fault-injection PRIVATE antiphon::antiphon fmt::fmt)
add_test(NAME fault_injection COMMAND antiphon-fault-injection 6 2000)

if(NOT ANTIPHON_SANITIZE)
  add_executable(hook_memory_test programs/hook_memory_test.cpp)
  target_link_libraries(hook_memory_test PRIVATE antiphon::antiphon test_support)
  add_test(NAME memory.hooks COMMAND hook_memory_test)

  add_executable(resource_limit_tests programs/resource_limits_test.cpp programs/out_of_memory_test.cpp)
  target_link_libraries(resource_limit_tests PRIVATE antiphon::antiphon test_support)
  foreach(case IN ITEMS small_dev_shm cma_denied_later no_address_space idle_waiters a_million_operations)
    add_test(NAME resource_limits.${case} COMMAND resource_limit_tests --run_test=resource_limits/${case})
    set_tests_properties(resource_limits.${case} PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
  endforeach()
  set_tests_properties(resource_limits.a_million_operations PROPERTIES ENVIRONMENT ${exact_heap})
  add_test(NAME resource_limits.out_of_memory COMMAND resource_limit_tests --run_test=out_of_memory)

  add_executable(call_cost programs/call_cost.cpp)
  target_link_libraries(call_cost PRIVATE antiphon::antiphon fmt::fmt)
  # The limits are for one build. Other compilers and processors need other counts of instructions.
  if(CMAKE_BUILD_TYPE STREQUAL Release AND CMAKE_CXX_COMPILER_ID STREQUAL GNU
     AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12" AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND ANTIPHON_UNITY_BUILD)
    add_test(NAME programs.call_cost COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs/call_cost.sh $<TARGET_FILE:call_cost>)
  endif()
endif()

# Adds a test whose processes run on two hosts, and find each other by RANK, WORLD_SIZE and
# MASTER_ADDR.
function(add_two_hosts_test name family hosts)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two_hosts.sh ${family} ${hosts} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
endfunction()
add_two_hosts_test(conformance.namespaces.ipv4 4 "a a b b" ${conformance})
if(NOT ANTIPHON_SANITIZE)
  add_two_hosts_test(conformance.namespaces.ipv6 6 "a b a b" ${conformance})
  add_two_hosts_test(programs.slow_link 4 "a b" $<TARGET_FILE:program_tests> --run_test=slow_link)
  set_tests_properties(programs.slow_link PROPERTIES ENVIRONMENT CABLE_RATE=2mbit)
endif()
add_two_hosts_test(rpc.namespaces 4 "a b" $<TARGET_FILE:rpc_tests> --run_test=rpc_hosts)
add_two_hosts_test(info.namespaces name "a a b b" $<TARGET_FILE:antiphon-info>)
set_tests_properties(
  info.namespaces
  PROPERTIES PASS_REGULAR_EXPRESSION "0 +1 +shm +the peer is on this host.*0 +2-3 +tcp +.*namespace.*works"
             FAIL_REGULAR_EXPRESSION "antiphon-info:")

if(ANTIPHON_WITH_MPI)
  include(UnderMpirun.cmake)
endif()

# The ThreadSanitizer build covers the other kind of package: static, and without MPI or CUDA.
if(NOT ANTIPHON_SANITIZE MATCHES address)
  add_test(
    NAME package.installed
    COMMAND ${CMAKE_COMMAND} -D build=${PROJECT_BINARY_DIR} -D source=${PROJECT_SOURCE_DIR}
            -D generator=${CMAKE_GENERATOR} -D compiler=${CMAKE_CXX_COMPILER} -D sanitize=${ANTIPHON_SANITIZE}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/package/installed.cmake)
  set_tests_properties(package.installed PROPERTIES RESOURCE_LOCK installation)
endif()
if(BUILD_SHARED_LIBS AND NOT ANTIPHON_SANITIZE)
  add_test(NAME package.exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/exports.sh
                                        $<TARGET_FILE:antiphon> $<TARGET_FILE:antiphon_unsealed>)
endif()
if(ANTIPHON_WITH_CUDA)
  add_test(NAME package.kernels COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/kernels.sh
                                        $<TARGET_FILE:antiphon> ${CMAKE_CUDA_ARCHITECTURES})
endif()
