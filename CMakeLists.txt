cmake_minimum_required(VERSION 3.25)
project(
  antiphon
  VERSION 0.1.0
  DESCRIPTION "Asynchronous collective communication for C++20, built from actors"
  LANGUAGES CXX)

option(ANTIPHON_WITH_MPI "Join mpirun's jobs, and link hosts over MPI" ON)
option(ANTIPHON_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ANTIPHON_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(ANTIPHON_BUILD_BENCH "Build antiphon-bench, which needs MPI" ${PROJECT_IS_TOP_LEVEL})
option(ANTIPHON_BUILD_FUZZERS "Build the fuzzers too, which need Clang and a sanitizer" OFF)
set(ANTIPHON_CAF_FIRST_TYPE_ID "" CACHE STRING "The first of 64 type IDs to take with CAF 1.x, if not 4000")
set(ANTIPHON_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(CompilerOptions)

find_package(Threads REQUIRED)
find_package(CAF REQUIRED)
if(NOT CAF_VERSION MATCHES "^(0\\.17\\.6|1\\.[1-9].*)$")
  message(FATAL_ERROR "Antiphon needs CAF 0.17.6, or 1.1 or a later 1.x, but ${CAF_INCLUDE_DIR} has ${CAF_VERSION}")
endif()
find_package(Asio REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto SSL)
set(dependencies CAF::core fmt::fmt hwy::hwy OpenSSL::Crypto OpenSSL::SSL Threads::Threads)
if(ANTIPHON_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  list(APPEND dependencies MPI::MPI_CXX)
endif()

# The library's objects, which the tests of its insides link directly.
add_library(
  antiphon_objects OBJECT
  actors/collectives/agreement.cpp
  actors/collectives/bulk_job.cpp
  actors/collectives/dispute.cpp
  actors/collectives/errand.cpp
  actors/collectives/execution.cpp
  actors/collectives/lane.cpp
  actors/collectives/lanes.cpp
  actors/collectives/plan.cpp
  actors/collectives/post_mortem.cpp
  actors/collectives/workspace.cpp
  actors/diagnosis/call_record.cpp
  actors/diagnosis/inquests.cpp
  actors/diagnosis/journal.cpp
  actors/diagnosis/trace.cpp
  actors/front/arguments.cpp
  actors/front/build_info.cpp
  actors/front/census.cpp
  actors/front/coalesced.cpp
  actors/front/engine.cpp
  actors/front/group.cpp
  actors/front/join.cpp
  actors/front/launch.cpp
  actors/front/message_stream.cpp
  actors/front/movements.cpp
  actors/front/negotiation.cpp
  actors/front/operands.cpp
  actors/front/point_to_point.cpp
  actors/front/receives.cpp
  actors/front/recovery.cpp
  actors/front/reductions.cpp
  actors/front/run_local.cpp
  actors/front/runtime.cpp
  actors/interruption.cpp
  actors/kernels/cpu/reduce.cpp
  actors/kernels/identity.cpp
  actors/kernels/kernel.cpp
  actors/ledger.cpp
  actors/messaging/credit.cpp
  actors/messaging/envelopes.cpp
  actors/messaging/landing.cpp
  actors/messaging/posted_receives.cpp
  actors/messaging/receiver.cpp
  actors/messaging/sender.cpp
  actors/messaging/sources.cpp
  actors/messaging/transfer.cpp
  actors/rank.cpp
  actors/recovery/council.cpp
  actors/recovery/councils.cpp
  actors/recovery/lookout.cpp
  actors/recovery/losses.cpp
  actors/recovery/pulse.cpp
  actors/recovery/revocations.cpp
  actors/routing/frame_queue.cpp
  actors/routing/job.cpp
  actors/routing/port.cpp
  actors/routing/router.cpp
  actors/schedules/all_reduce.cpp
  actors/schedules/all_to_all.cpp
  actors/schedules/barrier.cpp
  actors/schedules/broadcast.cpp
  actors/schedules/gather.cpp
  actors/schedules/hosts.cpp
  actors/schedules/recipe.cpp
  actors/schedules/reduce_scatter.cpp
  actors/schedules/scan.cpp
  actors/schedules/scatter.cpp
  actors/schedules/tree.cpp
  actors/signature.cpp
  actors/team.cpp
  actors/troupe.cpp
  runtime/appointment.cpp
  runtime/bytes.cpp
  runtime/completion_pool.cpp
  runtime/continuation.cpp
  runtime/coroutine.cpp
  runtime/data_type.cpp
  runtime/error.cpp
  runtime/fork.cpp
  runtime/half.cpp
  runtime/insist.cpp
  runtime/log.cpp
  runtime/loop.cpp
  runtime/message.cpp
  runtime/number.cpp
  runtime/poller.cpp
  runtime/reduce_op.cpp
  runtime/region.cpp
  runtime/scheduler.cpp
  runtime/scope.cpp
  runtime/settings.cpp
  runtime/state.cpp
  runtime/thread.cpp
  runtime/upstream.cpp
  runtime/waiter.cpp
  transport/posix.cpp
  transport/rendezvous/applicant.cpp
  transport/rendezvous/fields.cpp
  transport/rendezvous/launcher.cpp
  transport/rendezvous/rendezvous.cpp
  transport/rendezvous/store_rendezvous.cpp
  transport/rendezvous/tcp_guest.cpp
  transport/rendezvous/tcp_host.cpp
  transport/rendezvous/tcp_rendezvous.cpp
  transport/rendezvous/thread_rendezvous.cpp
  transport/rendezvous/whereabouts.cpp
  transport/secret.cpp
  transport/shm/channel.cpp
  transport/shm/heap.cpp
  transport/shm/local_socket.cpp
  transport/shm/shm_link.cpp
  transport/shm/shm_transport.cpp
  transport/tcp/address.cpp
  transport/tcp/byte_stream.cpp
  transport/tcp/frame_reader.cpp
  transport/tcp/handshake.cpp
  transport/tcp/lobby.cpp
  transport/tcp/switchboard.cpp
  transport/tcp/tcp_link.cpp
  transport/tcp/tcp_transport.cpp
  transport/tcp/tls.cpp)
if(ANTIPHON_WITH_MPI)
  target_sources(
    antiphon_objects
    PRIVATE actors/front/launch_mpi.cpp
            transport/mpi/mpi_rendezvous.cpp
            transport/mpi/mpi_transport.cpp
            transport/mpi/session.cpp)
endif()
target_include_directories(antiphon_objects PUBLIC ${PROJECT_SOURCE_DIR} include)
target_compile_features(antiphon_objects PUBLIC cxx_std_20)
target_compile_definitions(antiphon_objects PUBLIC ANTIPHON_WITH_MPI=$<BOOL:${ANTIPHON_WITH_MPI}>)
# Asio is only headers. Under its own name, it would mix with a host program's other version.
target_compile_definitions(antiphon_objects PUBLIC asio=antiphon_asio)
set_source_files_properties(actors/front/build_info.cpp
                            PROPERTIES COMPILE_DEFINITIONS ANTIPHON_VERSION="${PROJECT_VERSION}")
# A result's bits may depend neither on fused multiply-add nor on a parent project's flags.
target_compile_options(antiphon_objects PRIVATE -fno-fast-math -ffp-contract=off
                                                -fno-semantic-interposition)
target_link_libraries(antiphon_objects PUBLIC ${dependencies} PRIVATE Asio::asio nlohmann_json::nlohmann_json)
set_target_properties(
  antiphon_objects
  PROPERTIES POSITION_INDEPENDENT_CODE ON
             CXX_VISIBILITY_PRESET hidden
             VISIBILITY_INLINES_HIDDEN ON)

# Highway compiles these by including them again for each instruction set.
set_source_files_properties(actors/kernels/cpu/reduce.cpp runtime/bytes.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(antiphon $<TARGET_OBJECTS:antiphon_objects>)
add_library(antiphon::antiphon ALIAS antiphon)
target_include_directories(antiphon PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(antiphon PUBLIC cxx_std_20)
if(ANTIPHON_CAF_FIRST_TYPE_ID)
  set(first_type_id ANTIPHON_CAF_FIRST_TYPE_ID=${ANTIPHON_CAF_FIRST_TYPE_ID})
  target_compile_definitions(antiphon_objects PUBLIC ${first_type_id})
  target_compile_definitions(antiphon INTERFACE ${first_type_id})
endif()
target_link_libraries(antiphon PRIVATE ${dependencies})
# Its exit handlers, and threads that a blocked continuation keeps alive, must outlast a dlclose.
target_link_options(antiphon PRIVATE LINKER:-z,nodelete)
set_target_properties(antiphon PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION
                                          ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(Install)

add_subdirectory(tools)
if(ANTIPHON_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ANTIPHON_BUILD_BENCH AND ANTIPHON_WITH_MPI)
  add_subdirectory(bench)
endif()
if(ANTIPHON_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
