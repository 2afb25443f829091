find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(Python_EXECUTABLE ${Python_EXECUTABLE} PARENT_SCOPE)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB module_sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${module_sources})
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF COMPILE_WARNING_AS_ERROR OFF)
target_compile_options(nanobind-static PRIVATE -w)
# nanobind needs its own copy of robin_map, which is newer than the one that the library uses.
target_include_directories(nanobind-static BEFORE PRIVATE ${NB_DIR}/ext/robin_map/include)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 INSTALL_RPATH $ORIGIN)
# With a RUNPATH, the module would load the system's libstdc++, and not the newer one that conda's torch needs.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(_core PRIVATE antiphon::antiphon fmt::fmt)

# Mirrors the installed package with links, so that it can be imported from the build tree.
set(package ${CMAKE_CURRENT_BINARY_DIR}/antiphon)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/antiphon antiphon/*.py
     antiphon/*.pyi antiphon/*.typed antiphon/*pp)
file(REMOVE_RECURSE ${package}/torch/src)  # It may hold links to files that have since been deleted.
file(MAKE_DIRECTORY ${package}/common ${package}/torch/src)
foreach(file IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/antiphon/${file} ${package}/${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
add_custom_target(
  python_package ALL COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:antiphon> ${package}/libantiphon.so)
add_dependencies(python_package _core)

# A backend fits only one version of torch. For any other, the first import builds it.
set(ANTIPHON_TORCH_FOLDERS "" CACHE STRING "Unpacked torch packages to build for, instead of the installed one")
execute_process(COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; exit(u.find_spec('torch') is None)"
                RESULT_VARIABLE lacks_torch)
if(ANTIPHON_TORCH_FOLDERS OR NOT lacks_torch)
  add_custom_target(
    torch_backend COMMAND ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER} ${Python_EXECUTABLE} -P
                          ${package}/torch/_build.py $<TARGET_FILE:antiphon> ${ANTIPHON_TORCH_FOLDERS})
  add_dependencies(torch_backend antiphon)
  add_dependencies(python_package torch_backend)
endif()

# This target only tells clang-tidy how the backend's sources are compiled.
if(NOT lacks_torch AND CMAKE_UNITY_BUILD)
  execute_process(COMMAND ${Python_EXECUTABLE} -B -c "import _build; print(*_build.compiler_options(_build.installed_torch()), sep=';', end='')"
                  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/antiphon/torch OUTPUT_VARIABLE options)
  string(REPLACE "-isystem;" "-isystem" options "${options}")
  file(GLOB sources CONFIGURE_DEPENDS antiphon/torch/src/*.cpp)
  add_library(torch_backend_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_compile_options(torch_backend_sources PRIVATE ${options})
  target_link_libraries(torch_backend_sources PRIVATE antiphon::antiphon)
endif()

if(SKBUILD)
  # So that it still finds an MPI or a CAF that is not the system's.
  set_target_properties(antiphon PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core antiphon LIBRARY DESTINATION antiphon)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION antiphon)
  install(DIRECTORY ${package}/torch DESTINATION antiphon FILES_MATCHING PATTERN "*.so")
  set(ANTIPHON_LICENCES "" CACHE PATH "A folder with the licences of the libraries in the wheel")
  if(ANTIPHON_LICENCES)
    install(DIRECTORY ${ANTIPHON_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
endif()
