add_executable(parameter_server_tests checkpoints_test.cpp cluster.cpp kills_test.cpp steps_test.cpp tables_test.cpp)
target_link_libraries(parameter_server_tests PRIVATE antiphon::antiphon test_support)
target_compile_definitions(parameter_server_tests PRIVATE ANTIPHON_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
# These tests mostly wait for the library, and so gain little from being optimised.
set_target_properties(parameter_server_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 UNOPTIMISED ON)

foreach(suite IN ITEMS checkpoints kills steps tables)
  add_test(NAME parameter_server.${suite} COMMAND parameter_server_tests --run_test=${suite})
endforeach()
if(NOT ANTIPHON_SANITIZE)
  add_test(NAME parameter_server.tcp COMMAND parameter_server_tests --run_test=kills,steps,tables
                                             --run_test=!kills/a_frozen_*)
  set_tests_properties(parameter_server.tcp PROPERTIES ENVIRONMENT ANTIPHON_TRANSPORT=tcp)
  add_test(NAME parameter_server.full_disk COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/full_disk.sh
                                                   $<TARGET_FILE:parameter_server_tests> --run_test=checkpoints/a_full_*)
  set_tests_properties(parameter_server.full_disk PROPERTIES SKIP_RETURN_CODE 77)
endif()
