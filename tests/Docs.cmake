# Makes a test of the manual's C++ snippets, and checks that the README shows hello as it is.

set(text "")
foreach(page IN ITEMS guide services parameter-server gradients gpu recovery diagnostics migrating)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  file(READ ${PROJECT_SOURCE_DIR}/docs/${page}.md page_text)
  string(APPEND text "${page_text}")
endforeach()
# A snippet runs on each of three ranks. A whole program runs once, in a namespace of its own, so its
# headers must also be in the list below.
set(snippets "")
set(programs "")
set(program_calls "")
while(text MATCHES "```cpp\n([^`]*)```(.*)")
  set(code "${CMAKE_MATCH_1}")
  set(text "${CMAKE_MATCH_2}")
  if(code MATCHES "\nint main\\(\\)")
    string(LENGTH "${text}" id)
    string(REPLACE "int main()" "void run()" code "${code}")
    string(APPEND programs "namespace program_${id} {\n${code}}\n")
    string(APPEND program_calls "  program_${id}::run();\n")
  else()
    string(APPEND snippets "{\n${code}}\n")
  endif()
endwhile()
file(
  CONFIGURE OUTPUT guide.cpp @ONLY CONTENT [[
#include <antiphon/antiphon.hpp>
#include <antiphon/asio.hpp>
#include <antiphon/caf.hpp>
#include <antiphon/cuda.hpp>
#include <antiphon/metrics.hpp>
#include <antiphon/parameter_server.hpp>
#include <antiphon/rpc.hpp>
#include <asio.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#include <caf/all.hpp>
#include <iostream>
#include <thread>
@programs@
using namespace antiphon;
using namespace std::chrono_literals;
int main() {
#if CAF_MAJOR_VERSION > 0
  caf::init_global_meta_objects<caf::id_block::antiphon>();
#endif
@program_calls@
  run_local(3, [](Group world, Runtime& runtime) {
@snippets@
  });
}
]])
add_executable(guide ${CMAKE_CURRENT_BINARY_DIR}/guide.cpp)
target_compile_options(guide PRIVATE -Wno-unused -O0)
target_link_libraries(guide PRIVATE antiphon::antiphon Asio::asio CAF::core)
set_target_properties(guide PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
add_test(NAME docs.guide COMMAND guide)

add_test(NAME docs.readme COMMAND ${CMAKE_COMMAND} -D source=${PROJECT_SOURCE_DIR} -P
                                  ${CMAKE_CURRENT_LIST_DIR}/readme_shows_hello.cmake)
