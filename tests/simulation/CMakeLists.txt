add_library(simulator OBJECT network.cpp simulation.cpp network_cost.cpp)
target_link_libraries(simulator PUBLIC antiphon_objects)

add_library(simulated_suites OBJECT collectives_test.cpp costs_test.cpp failures_test.cpp
                                    messages_test.cpp property.cpp)
target_link_libraries(simulated_suites PUBLIC simulator test_support)

add_executable(simulated_tests chaos_test.cpp deadlines_test.cpp elastic_job.cpp elastic_test.cpp
                               frozen_sender_test.cpp recovery_test.cpp retention_test.cpp recovering_rank.cpp
                               parameter_server_test.cpp rpc_test.cpp)
precompile_check_header(simulated_tests)
target_link_libraries(simulated_tests PRIVATE simulated_suites simulator antiphon_objects test_support)
foreach(suite IN ITEMS chaos collectives costs deadlines elastic failures frozen_sender messages recovery retention
                       rpc)
  add_test(NAME simulated.${suite} COMMAND simulated_tests --run_test=simulated_${suite})
endforeach()
set_tests_properties(simulated.retention PROPERTIES ENVIRONMENT ${exact_heap})
add_test(NAME simulated.parameter_server COMMAND simulated_tests --run_test=simulated_parameter_server)

# The sanitizers need their own allocator.
if(NOT ANTIPHON_SANITIZE)
  add_executable(allocation_failure_tests allocation_failure_test.cpp property.cpp)
  target_link_libraries(allocation_failure_tests PRIVATE simulator antiphon_objects test_support)
  add_test(NAME simulated.allocation_failure COMMAND allocation_failure_tests)
endif()

# Shows that the simulator can fail: builds it with one line of `source` broken, and expects `suite`
# to fail with a seed.
function(add_mutant name source right wrong suite)
  file(READ ${PROJECT_SOURCE_DIR}/${source} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${source})
  string(REPLACE "${right}" "${wrong}" broken "${text}")
  if(broken STREQUAL text)
    message(FATAL_ERROR "${source} no longer has `${right}`; break it in another way")
  endif()
  # The original becomes an object of its own, to be left out.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/${source} TARGET_DIRECTORY antiphon_objects
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@broken@" @ONLY)
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp
                         $<FILTER:$<TARGET_OBJECTS:antiphon_objects>,EXCLUDE,${source}>)
  target_link_libraries(${name} PRIVATE simulated_suites simulator test_support)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME simulated.${name} COMMAND ${name} --run_test=${suite})
  set_tests_properties(simulated.${name} PROPERTIES PASS_REGULAR_EXPRESSION
                                                    "error.*ANTIPHON_TEST_SEED=[0-9]+")
endfunction()

# The linter and the sanitizers would find nothing new.
if(NOT CMAKE_UNITY_BUILD)
  # A message goes to the latest receive that would take it.
  add_mutant(broken_matcher actors/rank/matching/posted_receives.cpp "serial < first->serial"
             "serial > first->serial" simulated_messages/matching_*)
  # A reduce-scatter joins its parts as they come, and not in the order of the tree.
  add_mutant(broken_schedule actors/algorithms/schedules/reduce_scatter.cpp "size() == a.ranks + b.ranks"
             "size() >= a.ranks + b.ranks" simulated_collectives/random_*)
endif()

if(ANTIPHON_BUILD_BENCH)
  find_package(CLI11 REQUIRED)
  add_executable(antiphon-scale scale.cpp)
  target_link_libraries(antiphon-scale PRIVATE simulator antiphon_objects CLI11::CLI11)
  add_test(NAME simulated.scale COMMAND antiphon-scale --ranks 100 --large 64K)
endif()
