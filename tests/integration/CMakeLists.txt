# The opt-in headers, all in one program, as a user's program might have them.

add_library(asio_suite OBJECT asio_test.cpp)
target_link_libraries(asio_suite PRIVATE antiphon::antiphon Asio::asio test_support)

add_executable(integration_tests caf_test.cpp)
target_link_libraries(integration_tests PRIVATE antiphon::antiphon asio_suite CAF::core test_support)
set_target_properties(asio_suite integration_tests PROPERTIES UNOPTIMISED ON)
set(suites asio)
# ThreadSanitizer cannot see into the mailboxes of a CAF that was built without it.
if(NOT ANTIPHON_SANITIZE MATCHES thread)
  list(APPEND suites caf)
endif()

# The same code again: the linter and the sanitizers would find nothing new.
if(NOT CMAKE_UNITY_BUILD)
  add_library(boost_asio_suite OBJECT asio_test.cpp)
  target_compile_definitions(boost_asio_suite PRIVATE ANTIPHON_BOOST_ASIO=1)
  target_link_libraries(boost_asio_suite PRIVATE antiphon::antiphon test_support)
  set_target_properties(boost_asio_suite PROPERTIES UNOPTIMISED ON)
  target_link_libraries(integration_tests PRIVATE boost_asio_suite)
  list(APPEND suites boost_asio)
endif()

foreach(suite IN LISTS suites)
  add_test(NAME integration.${suite} COMMAND integration_tests --run_test=with_${suite})
endforeach()

if(NOT ANTIPHON_SANITIZE)
  add_executable(exhaustion_tests exhaustion_test.cpp)
  target_link_libraries(exhaustion_tests PRIVATE antiphon::antiphon test_support)
  add_test(NAME integration.exhaustion COMMAND exhaustion_tests)
endif()
