find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(
  antiphon-bench background.cpp conversion.cpp main.cpp measure.cpp messages.cpp movements.cpp
                 operations.cpp reductions.cpp report.cpp scenarios.cpp serving.cpp workspace.cpp)
set_target_properties(antiphon-bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Nothing in these is timed.
set_source_files_properties(main.cpp report.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
target_link_libraries(antiphon-bench PRIVATE antiphon::antiphon CLI11::CLI11 fmt::fmt MPI::MPI_CXX
                                             nlohmann_json::nlohmann_json)
