# The library's sources.
#
# Each group is compiled as one unit. That takes half the time of compiling its files one by one,
# and lets the compiler inline across the classes that a small message passes through.
#
# A group leaves out the files that belong to an earlier group, or that are compiled alone.
set(grouped_sources "")
function(add_source_group group)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
  list(REMOVE_ITEM sources ${grouped_sources} ${separate_sources})
  set(grouped_sources ${grouped_sources} ${sources} PARENT_SCOPE)
  target_sources(antiphon_objects PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()

set_target_properties(antiphon_objects PROPERTIES UNITY_BUILD ${ANTIPHON_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
if(ANTIPHON_UNITY_BUILD)
  foreach(header IN ITEMS antiphon/antiphon.hpp algorithm condition_variable deque fmt/format.h list map
                          set thread unordered_map unordered_set)
    target_precompile_headers(antiphon_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>)
  endforeach()
endif()

# Highway compiles these by including them again for each instruction set.
set(vector_sources runtime/kernels/bytes.cpp runtime/kernels/cpu/compression.cpp
                   runtime/kernels/cpu/elementwise.cpp runtime/kernels/cpu/reduce.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} runtime/kernels/cuda/*.cpp runtime/kernels/cuda/*.cu)
file(GLOB mpi_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} transport/mpi/*.cpp actors/api/launch/*_mpi.cpp)
# Only low_rank.cpp sees Eigen.
set(separate_sources ${vector_sources} ${cuda_sources} ${mpi_sources} runtime/kernels/cpu/low_rank.cpp)
target_sources(antiphon_objects PRIVATE ${vector_sources} runtime/kernels/cpu/low_rank.cpp)
if(ANTIPHON_WITH_MPI)
  target_sources(antiphon_objects PRIVATE ${mpi_sources})
  set_source_files_properties(${mpi_sources} PROPERTIES UNITY_GROUP mpi)
endif()
if(ANTIPHON_WITH_CUDA)
  target_sources(antiphon_objects PRIVATE ${cuda_sources})
endif()

add_source_group(caf actors/api/rank_system.cpp actors/api/worker_pool.cpp runtime/loop/actor_system.cpp runtime/loop/scheduler.cpp)
add_source_group(joining transport/bootstrap/join_*.cpp transport/service/*.cpp)
add_source_group(launch actors/api/launch/*.cpp transport/bootstrap/*.cpp)
add_source_group(rpc actors/api/rpc/*.cpp)
add_source_group(parameter_server actors/training/parameter_server/*.cpp)
add_source_group(api actors/api/*.cpp)
add_source_group(training actors/training/*.cpp)
add_source_group(nccl actors/*nccl*.cpp actors/rank/nccl/*.cpp actors/operations/gpu_call.cpp transport/nccl/*.cpp)
add_source_group(membership actors/rank/membership/*.cpp actors/rank/diagnostics/t*.cpp actors/rank/diagnostics/*_file.cpp)
add_source_group(services actors/rank/rpc/*.cpp actors/rank/rank_actor_services.cpp actors/operations/call_counters.cpp
                 actors/operations/latency_histogram.cpp)
add_source_group(failures actors/rank/*_errors.cpp actors/rank/*_failures.cpp actors/rank/*interruption*.cpp
                 actors/rank/rank_actor_membership.cpp actors/protocol/mismatch_report.cpp actors/operations/call_record.cpp
                 actors/rank/diagnostics/flight_record_saver.cpp)
add_source_group(worker actors/worker/*.cpp actors/algorithms/*.cpp actors/chunks/*.cpp actors/transport/*.cpp)
add_source_group(rank actors/*.cpp)
add_source_group(tcp transport/tcp/*.cpp)
add_source_group(transport transport/*.cpp)
add_source_group(kernels runtime/kernels/*.cpp)
add_source_group(runtime runtime/*.cpp)

# After a precompiled header, GCC 12 cannot compile AVX-512's intrinsics without optimising.
set_source_files_properties(${vector_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
# GCC clears an operation with `rep stos`, which is slower than memset at that size, and stops
# inlining early in a unit as large as a group (`antiphon-bench --ops all_reduce --sizes 8`).
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(antiphon_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-plt --param=early-inlining-insns=30>)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(antiphon_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-mstringop-strategy=libcall>)
  endif()
endif()
# A project that fetches the library often names no build type, and would get it unoptimised.
target_compile_options(antiphon_objects PRIVATE $<$<CONFIG:>:-O2>)
# For processors without vectors, plain scalars. Clang takes minutes over Highway's emulated ones.
set_source_files_properties(runtime/kernels/cpu/reduce.cpp PROPERTIES COMPILE_DEFINITIONS HWY_BROKEN_EMU128=1)
