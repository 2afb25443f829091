add_executable(
  rpc_tests
  calls_test.cpp
  child_process.cpp
  clients_test.cpp
  connections_test.cpp
  failures_test.cpp
  hosts_test.cpp
  service.cpp
  settings_test.cpp
  statistics_test.cpp
  stopping_test.cpp)
target_link_libraries(rpc_tests PRIVATE antiphon::antiphon test_support)
# These tests only wait for the library, and so gain nothing from being optimised.
set_target_properties(rpc_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 UNOPTIMISED ON)

function(add_rpc_test name suites)
  add_test(NAME rpc.${name} COMMAND ${CMAKE_COMMAND} -E env ${exact_heap} ${ARGN} $<TARGET_FILE:rpc_tests>
                                    --run_test=${suites})
endfunction()

set(suites rpc_calls,rpc_clients,rpc_connections,rpc_failures,rpc_statistics,rpc_stopping)
add_rpc_test(settings rpc_settings)
add_rpc_test(shm ${suites})
add_rpc_test(tcp ${suites} ANTIPHON_TRANSPORT=tcp)
if(NOT ANTIPHON_SANITIZE)
  add_rpc_test(tls rpc_calls,rpc_clients,rpc_stopping ANTIPHON_TRANSPORT=tcp ANTIPHON_TLS=1)
  add_rpc_test(mailboxes rpc_calls,rpc_failures,rpc_stopping ANTIPHON_TEST_MAILBOXES=1)
endif()
