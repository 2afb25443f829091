add_executable(antiphon-bench-rpc main.cpp parameter_server.cpp process.cpp roles.cpp tables.cpp)
target_link_libraries(antiphon-bench-rpc PRIVATE antiphon::antiphon CLI11::CLI11 fmt::fmt)
set_target_properties(antiphon-bench-rpc PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Nothing in this file is timed.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O0>)

# gRPC's side is built only on request. It needs generated headers, so clang-tidy is not told of it.
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin)
find_program(PROTOC protoc)
if(GRPC_CPP_PLUGIN AND PROTOC)
  find_package(PkgConfig QUIET)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(GRPC QUIET IMPORTED_TARGET grpc++ protobuf)
  endif()
endif()
if(TARGET PkgConfig::GRPC)
  add_custom_command(
    OUTPUT reader.pb.cc reader.pb.h reader.grpc.pb.cc reader.grpc.pb.h
    COMMAND ${PROTOC} --cpp_out=. --grpc_out=. --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}
            -I${CMAKE_CURRENT_SOURCE_DIR} reader.proto
    DEPENDS reader.proto)
  add_executable(antiphon-bench-grpc EXCLUDE_FROM_ALL grpc.cpp reader.pb.cc reader.grpc.pb.cc)
  target_include_directories(antiphon-bench-grpc SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_features(antiphon-bench-grpc PRIVATE cxx_std_20)
  target_link_libraries(antiphon-bench-grpc PRIVATE fmt::fmt PkgConfig::GRPC)
  set_source_files_properties(reader.pb.cc reader.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -w)
  set_target_properties(antiphon-bench-grpc PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
