find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(Python_EXECUTABLE ${Python_EXECUTABLE} PARENT_SCOPE)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(
  _core
  NB_SUPPRESS_WARNINGS
  NOMINSIZE
  src/collectives.cpp
  src/export.cpp
  src/groups.cpp
  src/layout.cpp
  src/loans.cpp
  src/mailbox.cpp
  src/messages.cpp
  src/module.cpp
  src/pending.cpp
  src/queue.cpp
  src/reducer.cpp
  src/request.cpp
  src/runtime.cpp
  src/submit.cpp)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF COMPILE_WARNING_AS_ERROR OFF)
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 INSTALL_RPATH $ORIGIN)
# With a RUNPATH, it would get the system's libstdc++, and not the newer one that conda's torch needs.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(_core PRIVATE ANTIPHON_WITH_MPI=$<BOOL:${ANTIPHON_WITH_MPI}>)
target_link_libraries(_core PRIVATE antiphon::antiphon fmt::fmt $<$<BOOL:${ANTIPHON_WITH_MPI}>:MPI::MPI_CXX>)

# The package as it is installed, made of links, so that it can be used where it is built.
set(package ${CMAKE_CURRENT_BINARY_DIR}/antiphon)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/antiphon antiphon/*.py
     antiphon/*.pyi antiphon/*.typed antiphon/*pp)
file(MAKE_DIRECTORY ${package}/torch/src)
foreach(file IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/antiphon/${file} ${package}/${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
add_custom_target(
  python_package ALL COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:antiphon> ${package}/libantiphon.so)
add_dependencies(python_package _core)

# The backend is for one version of torch. Without torch here, it is built on first import.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; exit(u.find_spec('torch') is None)"
                RESULT_VARIABLE lacks_torch)
if(NOT lacks_torch)
  add_custom_target(
    torch_backend COMMAND ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER} ${Python_EXECUTABLE} -P
                          ${package}/torch/_build.py $<TARGET_FILE:antiphon>)
  add_dependencies(torch_backend antiphon)
  add_dependencies(python_package torch_backend)
endif()

# Only so that clang-tidy knows how they are compiled.
if(NOT lacks_torch AND CMAKE_UNITY_BUILD)
  execute_process(COMMAND ${Python_EXECUTABLE} -B -c "import _build; print(*_build.compiler_options(), sep=';', end='')"
                  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/antiphon/torch OUTPUT_VARIABLE options)
  string(REPLACE "-isystem;" "-isystem" options "${options}")
  file(GLOB sources CONFIGURE_DEPENDS antiphon/torch/src/*.cpp)
  add_library(torch_backend_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_compile_options(torch_backend_sources PRIVATE ${options})
  target_link_libraries(torch_backend_sources PRIVATE antiphon::antiphon)
endif()

if(SKBUILD)
  install(TARGETS _core antiphon LIBRARY DESTINATION antiphon)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION antiphon)
  install(DIRECTORY ${package}/torch DESTINATION antiphon FILES_MATCHING PATTERN "*.so")
endif()
