find_package(CLI11 REQUIRED)

# The whole program except the GPU driver, so that a test can link it with the emulator.
add_library(bench_objects OBJECT main.cpp buffers.cpp cuda/compare_with_nccl.cpp cuda/kernels.cpp
                                 cuda/measure.cpp cuda/operations.cpp cuda/plain_nccl.cpp)
set_target_properties(bench_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(bench_objects PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(bench_objects PRIVATE ANTIPHON_WITH_MPI=$<BOOL:${ANTIPHON_WITH_MPI}>)
# The calls that these sources time take microseconds, so -O1 is enough.
target_compile_options(bench_objects PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(bench_objects PUBLIC antiphon_unsealed CLI11::CLI11 fmt::fmt ${CMAKE_DL_LIBS})

if(ANTIPHON_WITH_MPI)
  find_package(nlohmann_json REQUIRED)
  add_library(
    bench_on_host OBJECT agreement.cpp background.cpp bare_loop.cpp compare_with_mpi.cpp conversion.cpp
                         mass_failure.cpp measure.cpp messages.cpp data_movement.cpp operations.cpp
                         reductions.cpp report.cpp scenarios.cpp serving.cpp)
  set_target_properties(bench_on_host PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # Nothing in this file is timed.
  set_source_files_properties(report.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O0>)
  target_link_libraries(bench_on_host PUBLIC antiphon_unsealed fmt::fmt MPI::MPI_CXX nlohmann_json::nlohmann_json)
  target_link_libraries(bench_objects INTERFACE bench_on_host $<TARGET_OBJECTS:bench_on_host>)

  add_executable(shortest-job EXCLUDE_FROM_ALL shortest_job.cpp)
  target_link_libraries(shortest-job PRIVATE antiphon::antiphon)
  add_executable(shortest-mpi-job EXCLUDE_FROM_ALL shortest_job.cpp)
  target_compile_definitions(shortest-mpi-job PRIVATE WITH_MPI_ALONE)
  target_link_libraries(shortest-mpi-job PRIVATE MPI::MPI_CXX)
endif()

add_executable(antiphon-bench)
target_link_libraries(antiphon-bench PRIVATE bench_objects)

add_subdirectory(rpc)
