find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(ZLIB REQUIRED)

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE antiphon::antiphon)

add_library(fashion_mnist STATIC fashion_mnist/dataset.cpp fashion_mnist/network.cpp)
target_link_libraries(fashion_mnist PUBLIC Eigen3::Eigen PRIVATE fmt::fmt ZLIB::ZLIB)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE antiphon::antiphon CLI11::CLI11 fashion_mnist fmt::fmt)
