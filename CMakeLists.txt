cmake_minimum_required(VERSION 3.25)
project(
  antiphon
  VERSION 0.1.0
  DESCRIPTION "Asynchronous collective communication for C++20, built from actors"
  LANGUAGES CXX)

option(ANTIPHON_WITH_MPI "Join mpirun's jobs, and link hosts over MPI" ON)
option(ANTIPHON_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ANTIPHON_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ANTIPHON_BUILD_BENCH "Build antiphon-bench" ${PROJECT_IS_TOP_LEVEL})
option(ANTIPHON_BUILD_PYTHON "Build the Python package, which needs nanobind" OFF)
option(ANTIPHON_BUILD_FUZZERS "Build the fuzzers too, which need Clang and a sanitizer" OFF)
option(ANTIPHON_UNITY_BUILD "Compile the library's sources in groups, for speed" ON)
set(ANTIPHON_CAF_FIRST_TYPE_ID "" CACHE STRING "The first of 64 type IDs to take with CAF 1.x, if not 4000")
set(ANTIPHON_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

list(PREPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(CompilerOptions)
include(Cuda)

find_package(Threads REQUIRED)
find_package(CAF REQUIRED)
if(NOT CAF_VERSION MATCHES "^(0\\.17\\.6|1\\.[1-9].*)$")
  message(FATAL_ERROR "Antiphon needs CAF 0.17.6, or 1.1 or a later 1.x, but ${CAF_INCLUDE_DIR} has ${CAF_VERSION}")
endif()
find_package(Asio REQUIRED)
find_package(Boost REQUIRED CONFIG)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto SSL)
find_package(PrometheusCore REQUIRED)
find_package(tsl-robin-map REQUIRED)
find_package(xxHash REQUIRED)
set(dependencies CAF::core fmt::fmt hwy::hwy OpenSSL::Crypto OpenSSL::SSL PrometheusCore::core Threads::Threads
                 ${CMAKE_DL_LIBS})
if(ANTIPHON_WITH_CUDA)
  list(APPEND dependencies CUDA::cudart_static)
endif()
if(ANTIPHON_WITH_MPI)
  include(Mpi)
  # MPI is loaded at run time. This gives its header and its folder, and --as-needed drops the rest.
  list(APPEND dependencies MPI::MPI_CXX)
endif()

# The library's objects, which the tests of its insides link directly.
add_library(antiphon_objects OBJECT)
include(Sources)
target_include_directories(antiphon_objects PUBLIC ${PROJECT_SOURCE_DIR} include)
target_compile_features(antiphon_objects PUBLIC cxx_std_20)
target_compile_definitions(antiphon_objects PUBLIC ANTIPHON_WITH_MPI=$<BOOL:${ANTIPHON_WITH_MPI}>
                                                   ANTIPHON_WITH_CUDA=$<BOOL:${ANTIPHON_WITH_CUDA}>)
# These are only headers. Under their own names, they would mix with a host program's other versions.
target_compile_definitions(antiphon_objects PUBLIC asio=antiphon_asio PRIVATE Eigen=antiphon_eigen)
target_compile_definitions(antiphon_objects PRIVATE ANTIPHON_VERSION="${PROJECT_VERSION}"
                                                    ANTIPHON_MPI_SONAME="${mpi_soname}")
# A result's bits may depend neither on fused multiply-add nor on a parent project's flags.
target_compile_options(
  antiphon_objects
  PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off;-fno-semantic-interposition>"
          "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--ftz=false;--prec-div=true;--expt-relaxed-constexpr>")
target_link_libraries(
  antiphon_objects
  PUBLIC ${dependencies}
  PRIVATE Asio::asio Boost::headers Eigen3::Eigen nlohmann_json::nlohmann_json tsl::robin_map xxHash::header)
# Square roots that may set errno are not vectorised.
set_source_files_properties(actors/training/parameter_server/optimizers.cpp
                            PROPERTIES COMPILE_OPTIONS -fno-math-errno SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(
  antiphon_objects
  PROPERTIES POSITION_INDEPENDENT_CODE ON
             CXX_VISIBILITY_PRESET hidden
             CUDA_VISIBILITY_PRESET hidden
             VISIBILITY_INLINES_HIDDEN ON)

set(first_type_id $<$<BOOL:${ANTIPHON_CAF_FIRST_TYPE_ID}>:ANTIPHON_CAF_FIRST_TYPE_ID=${ANTIPHON_CAF_FIRST_TYPE_ID}>)
target_compile_definitions(antiphon_objects PUBLIC ${first_type_id})

function(link_objects_as name)
  add_library(${name} ${ARGN} $<TARGET_OBJECTS:antiphon_objects>)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_compile_definitions(${name} INTERFACE ${first_type_id})
  target_link_libraries(${name} PRIVATE ${dependencies})
  # Its exit handlers, and threads that a blocked continuation keeps alive, must outlast a dlclose.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
  target_link_options(${name} PRIVATE LINKER:--as-needed)
endfunction()

link_objects_as(antiphon)
add_library(antiphon::antiphon ALIAS antiphon)
target_link_options(antiphon PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(antiphon PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
# For the tests and the benchmark of GPUs, which need the library's interface to a device too.
link_objects_as(antiphon_unsealed EXCLUDE_FROM_ALL)
# A wheel has the library inside the package, and cannot hold symbolic links.
if(NOT SKBUILD)
  set_target_properties(antiphon PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION
                                            ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  include(Install)
endif()
add_subdirectory(tools)
if(ANTIPHON_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(ANTIPHON_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ANTIPHON_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(ANTIPHON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(ANTIPHON_BUILD_PYTHON)
    add_subdirectory(python/tests)
    add_subdirectory(tests/docs)
  endif()
endif()
