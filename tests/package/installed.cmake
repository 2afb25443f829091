# Installs the build, then builds and runs a program against what was installed: with CMake, and with
# pkg-config.

set(work ${build}/package_test)
file(REMOVE_RECURSE ${work})
if(sanitize)
  set(options -D CMAKE_CXX_FLAGS=-fsanitize=${sanitize})
else()
  set(options -D check_headers=ON)
endif()
execute_process(COMMAND ${CMAKE_COMMAND} --install ${build} --prefix ${work}/prefix
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(
  COMMAND ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${work}/user -G ${generator} ${options}
          -D CMAKE_CXX_COMPILER=${compiler} -D CMAKE_PREFIX_PATH=${work}/prefix -D source=${source}
  COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_COMMAND} --build ${work}/user COMMAND_ERROR_IS_FATAL ANY)

file(GLOB_RECURSE pc_file ${work}/prefix/antiphon.pc)
execute_process(COMMAND pkg-config --cflags --libs ${pc_file} OUTPUT_VARIABLE flags COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(flags UNIX_COMMAND "${flags}")
if(sanitize)
  list(APPEND flags -fsanitize=${sanitize})
endif()
execute_process(COMMAND ${compiler} -std=c++20 ${source}/examples/hello.cpp ${flags} -o ${work}/hello
                COMMAND_ERROR_IS_FATAL ANY)

foreach(program IN ITEMS ${work}/user/hello ${work}/hello)
  execute_process(COMMAND ${program} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output STREQUAL "1 ranks, whose numbers add up to 0\n")
    message(FATAL_ERROR "${program} printed: ${output}")
  endif()
endforeach()
