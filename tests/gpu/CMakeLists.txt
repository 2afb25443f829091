# Tests of buffers on GPUs. They run on emulated GPUs with a fake NCCL, and under the label `gpu` on
# real GPUs.

function(add_test_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name} PRIVATE test_support)
endfunction()

function(add_gpu_program name)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${ARGN} device_api antiphon_unsealed ranks test_support ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON LINKER_LANGUAGE CXX)
endfunction()

add_test_objects(
  emulator
  emulator/capture.cpp
  emulator/device.cpp
  emulator/driver.cpp
  emulator/driver_memory.cpp
  emulator/driver_streams.cpp
  emulator/kernels.cpp
  emulator/stream.cpp
  emulator/violation.cpp
  nccl/arithmetic.cpp
  nccl/communicator.cpp
  nccl/functions.cpp
  nccl/mesh.cpp
  nccl/call_group.cpp)
# The same semantics with which nvcc compiles the kernels.
target_compile_options(emulator PRIVATE -ffp-contract=off -fno-strict-aliasing)
set_target_properties(emulator PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_test_objects(device_api device_api.cpp)
add_test_objects(gpu_suite collectives_test.cpp failures_test.cpp graphs_test.cpp hooks_test.cpp ipc_test.cpp
                 on_gpu.cpp rpc_test.cpp streams_test.cpp)
add_test_objects(emulated_suite elastic_test.cpp emulator_test.cpp faults_test.cpp launches_test.cpp ../elastic/members.cpp)
add_test_objects(relabel relabel.cpp)
# These targets only wait for the library, and so gain nothing from being optimised.
foreach(target IN ITEMS gpu_suite emulated_suite relabel)
  set_target_properties(${target} PROPERTIES UNOPTIMISED ON)
endforeach()

set(processes ${CMAKE_CURRENT_SOURCE_DIR}/ranks.sh)
get_target_property(library_type antiphon TYPE)

function(add_emulated_test name)
  add_test(NAME emulated.${name} COMMAND ${CMAKE_COMMAND} -E env ${ARGN})
endfunction()

add_gpu_program(emulated_gpu_tests gpu_suite emulated_suite emulator)
set(suite $<TARGET_FILE:emulated_gpu_tests>)
add_emulated_test(itself ${suite} --run_test=emulation)
add_emulated_test(faults ANTIPHON_TEST_RANKS=4 ${suite} --run_test=injected_faults)
add_emulated_test(launches ANTIPHON_TEST_RANKS=4 ${suite} --run_test=nccl_launches)
add_emulated_test(launches.implicit_order NCCL_LAUNCH_ORDER_IMPLICIT=1 ${suite} --run_test=nccl_launches)
add_emulated_test(ipc ANTIPHON_TEST_GPUS=1 ${processes} 2 ${suite} --run_test=gpu_ipc)
add_emulated_test(ipc.refused ANTIPHON_TEST_GPUS=1 ANTIPHON_TEST_REFUSE_IPC=1 ${processes} 2 ${suite} --run_test=gpu_ipc)
add_emulated_test(newcomers.nccl ANTIPHON_TEST_GPUS=4 ${suite} --run_test=newcomers)
add_emulated_test(newcomers.staged ANTIPHON_TEST_GPUS=1 ${suite} --run_test=newcomers)
# With three ranks on two GPUs, some operations go by NCCL and the others are staged.
add_emulated_test(nccl.2 ANTIPHON_TEST_RANKS=2 ${suite} --run_test=gpu_*)
add_emulated_test(mixed.3 ANTIPHON_TEST_GPUS=2 ${suite} --run_test=gpu_*)
add_emulated_test(killed ${processes} --victim 3 ${suite} --run_test=losses/a_killed_rank)
if(NOT ANTIPHON_SANITIZE)
  add_emulated_test(staged.3 ANTIPHON_TEST_GPUS=1 ${suite} --run_test=gpu_*)
  add_emulated_test(nccl.1 ANTIPHON_TEST_RANKS=1 ${suite} --run_test=gpu_*)
  add_emulated_test(nccl.5.tcp ANTIPHON_TEST_RANKS=5 ANTIPHON_TRANSPORT=tcp ${suite} --run_test=gpu_*)
  add_emulated_test(nccl.apart ANTIPHON_TEST_GPUS=1 ${processes} --apart 2 ${suite} --run_test=gpu_*)
  add_emulated_test(nccl_off.4 ANTIPHON_TEST_RANKS=4 ANTIPHON_NCCL=0 ${suite} --run_test=gpu_*)
  add_emulated_test(killed.staged ANTIPHON_TEST_GPUS=1 ${processes} --victim 3 ${suite} --run_test=losses/a_killed_rank)
  add_emulated_test(frozen ${processes} --victim 3 ${suite} --run_test=losses/a_frozen_rank)
endif()

if(library_type STREQUAL SHARED_LIBRARY)
  # With LD_PRELOAD, this gives any program emulated GPUs, and replaces its Antiphon.
  add_library(antiphon_emulator SHARED $<TARGET_OBJECTS:emulator>)
  target_link_libraries(antiphon_emulator PRIVATE antiphon_unsealed fmt::fmt)

  add_gpu_program(emulated_conformance_tests conformance_suite relabel emulator)
  set(suite $<TARGET_FILE:emulated_conformance_tests>)
  add_emulated_test(conformance.nccl.2 ANTIPHON_TEST_RANKS=2 ${suite})
  if(NOT ANTIPHON_SANITIZE)
    add_emulated_test(conformance.nccl.3 ${processes} 3 ${suite})
    add_emulated_test(conformance.staged.3.tcp ANTIPHON_TEST_GPUS=1 ANTIPHON_TRANSPORT=tcp ${suite})
    # NCCL can join some pairs and groups, and not the others.
    add_emulated_test(conformance.mixed.4.mailboxes ANTIPHON_TEST_GPUS=2 ANTIPHON_TEST_RANKS=4
                      ANTIPHON_TEST_MAILBOXES=1 ${suite})
  endif()
endif()

if(TARGET bench_objects)
  add_executable(emulated_bench)
  target_link_libraries(emulated_bench PRIVATE bench_objects emulator)
  set_target_properties(emulated_bench PROPERTIES ENABLE_EXPORTS ON)
  # The benchmark fails if any result is wrong. The test ignores its times.
  add_emulated_test(bench ANTIPHON_TEST_GPUS=2 $<TARGET_FILE:emulated_bench> --device cuda --sizes 4,20K
                    --seconds 0 --json bench.json)
endif()

if(NOT ANTIPHON_WITH_CUDA)
  add_test(NAME gpu COMMAND sh -c "echo SKIPPED: this build has no CUDA; exit 77")
  set_tests_properties(gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
  return()
endif()

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  add_library(nccl_abi OBJECT nccl_abi_test.cpp)
  target_include_directories(nccl_abi SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(nccl_abi PRIVATE antiphon_objects)
endif()

add_library(cuda_headers OBJECT cuda_abi_test.cpp cuda_header_test.cu)
target_include_directories(cuda_headers PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_headers PRIVATE antiphon CUDA::cudart_static)

add_gpu_program(gpu_tests gpu_suite)
if(library_type STREQUAL SHARED_LIBRARY)
  add_gpu_program(gpu_conformance_tests conformance_suite relabel)
endif()

add_executable(plain_nccl plain_nccl.cpp)
target_include_directories(plain_nccl PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_features(plain_nccl PRIVATE cxx_std_20)
target_link_libraries(plain_nccl PRIVATE $<TARGET_OBJECTS:device_api> fmt::fmt ${CMAKE_DL_LIBS})

# The bundle runs the same script.
set(on_hardware ${CMAKE_CURRENT_SOURCE_DIR}/on_hardware.sh)
execute_process(COMMAND ${on_hardware} --list OUTPUT_VARIABLE rows)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS on_hardware.sh)
string(REGEX MATCHALL "[^\n]+" rows "${rows}")
set(variables
    PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY} PYTHONPATH=set:${PROJECT_BINARY_DIR}/python
    ANTIPHON_PYTHON_TESTS=set:${PROJECT_SOURCE_DIR}/python/tests)
if(ANTIPHON_BUILD_PYTHON)
  cmake_path(GET Python_EXECUTABLE PARENT_PATH python_folder)
  list(APPEND variables PATH=path_list_prepend:${python_folder})
else()
  list(FILTER rows EXCLUDE REGEX "^python ")
endif()
foreach(row IN LISTS rows)
  string(REGEX REPLACE ".* (.*) .*" "\\1" case "${row}")
  add_test(NAME gpu.${case} COMMAND ${on_hardware} ${case})
  set_tests_properties(gpu.${case} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu
                                              ENVIRONMENT_MODIFICATION "${variables}")
endforeach()
