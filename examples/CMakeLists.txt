find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE antiphon::antiphon)

add_library(fashion_mnist STATIC fashion_mnist/dataset.cpp fashion_mnist/network.cpp)
target_link_libraries(fashion_mnist PUBLIC Eigen3::Eigen PRIVATE fmt::fmt ZLIB::ZLIB)

# Eigen chooses its instructions when it is compiled, and these programs run where they are built.
include(CheckSourceRuns)
check_source_runs(CXX [[int main() { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }]]
                  ANTIPHON_HOST_HAS_AVX2)
target_compile_options(fashion_mnist PUBLIC "$<$<BOOL:${ANTIPHON_HOST_HAS_AVX2}>:-mavx2;-mfma>")

add_library(data_parallel STATIC fashion_mnist/data_parallel.cpp)
target_link_libraries(data_parallel PUBLIC antiphon::antiphon fashion_mnist)

add_executable(train train.cpp)
add_executable(train_elastic elastic/main.cpp)
foreach(name IN ITEMS train train_elastic)
  target_link_libraries(${name} PRIVATE CLI11::CLI11 data_parallel fmt::fmt)
endforeach()

add_executable(parameter_server parameter_server/main.cpp)
target_link_libraries(parameter_server PRIVATE antiphon::antiphon CLI11::CLI11 Eigen3::Eigen fmt::fmt)

foreach(name IN ITEMS halo pipeline)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE antiphon::antiphon Eigen3::Eigen)
endforeach()

add_executable(service service/server.cpp)
target_link_libraries(service PRIVATE antiphon::antiphon)
add_executable(service_client service/client.cpp)
target_link_libraries(service_client PRIVATE antiphon::antiphon)

# Only the network's arithmetic gains from -O3, and the rest takes half as long again to compile.
foreach(name IN ITEMS data_parallel halo parameter_server pipeline service service_client train train_elastic)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
