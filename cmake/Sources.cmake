# The library's sources.
#
# Each group is compiled as one unit. That takes half the time of compiling its files one by one,
# and lets the compiler inline across the classes that a small message passes through.
function(add_source_group group)
  target_sources(antiphon_objects PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()
set_target_properties(antiphon_objects PROPERTIES UNITY_BUILD ${ANTIPHON_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
if(ANTIPHON_UNITY_BUILD)
  foreach(header IN ITEMS antiphon/antiphon.hpp algorithm condition_variable deque fmt/format.h list map
                          set thread unordered_map unordered_set)
    target_precompile_headers(antiphon_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>)
  endforeach()
endif()

add_source_group(
  caf
  actors/troupe.cpp
  runtime/scheduler.cpp)
add_source_group(
  front
  actors/front/arguments.cpp
  actors/front/build_info.cpp
  actors/front/census.cpp
  actors/front/coalesced.cpp
  actors/front/cuda.cpp
  actors/front/engine.cpp
  actors/front/for_each.cpp
  actors/front/group.cpp
  actors/front/join.cpp
  actors/front/join_tcp.cpp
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
  actors/front/runtime.cpp)
add_source_group(
  rank
  actors/diagnosis/journal.cpp
  actors/interruption.cpp
  actors/ledger.cpp
  actors/messaging/credit.cpp
  actors/messaging/deliveries.cpp
  actors/messaging/envelopes.cpp
  actors/messaging/landing.cpp
  actors/messaging/posted_receives.cpp
  actors/messaging/quay.cpp
  actors/messaging/receiver.cpp
  actors/messaging/sender.cpp
  actors/messaging/sources.cpp
  actors/messaging/staged_transfer.cpp
  actors/messaging/transfer.cpp
  actors/rank.cpp
  actors/routing/frame_queue.cpp
  actors/routing/job.cpp
  actors/routing/port.cpp
  actors/routing/router.cpp
  actors/signature.cpp
  actors/team.cpp)
add_source_group(
  collectives
  actors/collectives/agreement.cpp
  actors/collectives/bulk_job.cpp
  actors/collectives/dispute.cpp
  actors/collectives/errand.cpp
  actors/collectives/execution.cpp
  actors/collectives/lane.cpp
  actors/collectives/lanes.cpp
  actors/collectives/plan.cpp
  actors/collectives/post_mortem.cpp
  actors/collectives/prelude.cpp
  actors/collectives/workspace.cpp
  actors/kernels/cpu/integer_average.cpp
  actors/kernels/identity.cpp
  actors/kernels/kernel.cpp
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
  actors/schedules/tree.cpp)
add_source_group(
  gpu
  actors/gpu/gpu_call.cpp
  actors/gpu/gpus.cpp
  actors/gpu/processor.cpp
  actors/gpu/staging.cpp
  actors/nccl/cargo.cpp
  actors/nccl/communicators.cpp
  actors/nccl/launch.cpp
  actors/nccl/launches.cpp
  transport/nccl/communicator.cpp
  transport/nccl/launcher.cpp
  transport/nccl/library.cpp)
add_source_group(
  recovery
  actors/diagnosis/call_record.cpp
  actors/diagnosis/inquests.cpp
  actors/diagnosis/trace.cpp
  actors/recovery/council.cpp
  actors/recovery/councils.cpp
  actors/recovery/lookout.cpp
  actors/recovery/losses.cpp
  actors/recovery/pulse.cpp
  actors/recovery/revocations.cpp)
add_source_group(
  hooks
  actors/hooks/device_array.cpp
  actors/hooks/exact.cpp
  actors/hooks/grad_bucket.cpp
  actors/hooks/halves.cpp
  actors/hooks/int8.cpp
  actors/hooks/parse.cpp
  actors/hooks/post_local_sgd.cpp
  actors/hooks/power_sgd.cpp
  actors/hooks/top_k.cpp
  actors/kernels/cpu/hook_kernels.cpp
  actors/kernels/checked.cpp
  actors/reducer/bucket.cpp
  actors/reducer/checkpoint.cpp
  actors/reducer/gradient_reducer.cpp
  actors/reducer/layout.cpp
  actors/reducer/muster.cpp
  actors/reducer/reducer.cpp
  actors/reducer/step.cpp)
add_source_group(
  runtime
  runtime/appointment.cpp
  runtime/archive.cpp
  runtime/completion_pool.cpp
  runtime/continuation.cpp
  runtime/coroutine.cpp
  runtime/data_type.cpp
  runtime/error.cpp
  runtime/fork.cpp
  runtime/gpu.cpp
  runtime/half.cpp
  runtime/insist.cpp
  runtime/live_runtimes.cpp
  runtime/log.cpp
  runtime/loop.cpp
  runtime/message.cpp
  runtime/number.cpp
  runtime/poller.cpp
  runtime/reduce_op.cpp
  runtime/region.cpp
  runtime/scope.cpp
  runtime/settings.cpp
  runtime/shared_library.cpp
  runtime/state.cpp
  runtime/thread.cpp
  runtime/unhandled.cpp
  runtime/upstream.cpp
  runtime/waiter.cpp)
add_source_group(
  transport
  transport/posix.cpp
  transport/rendezvous/applicant.cpp
  transport/rendezvous/fields.cpp
  transport/rendezvous/host_list.cpp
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
  transport/shm/shm_transport.cpp)
add_source_group(
  tcp
  transport/tcp/address.cpp
  transport/tcp/byte_stream.cpp
  transport/tcp/frame_reader.cpp
  transport/tcp/handshake.cpp
  transport/tcp/lobby.cpp
  transport/tcp/peer_user.cpp
  transport/tcp/reachability.cpp
  transport/tcp/sockets.cpp
  transport/tcp/switchboard.cpp
  transport/tcp/tcp_link.cpp
  transport/tcp/tcp_transport.cpp
  transport/tcp/tls.cpp)
if(ANTIPHON_WITH_MPI)
  add_source_group(mpi actors/front/launch_mpi.cpp transport/mpi/mpi_rendezvous.cpp
                   transport/mpi/mpi_transport.cpp transport/mpi/session.cpp)
endif()

if(ANTIPHON_WITH_CUDA)
  add_source_group(cuda actors/kernels/cuda/driver.cpp actors/kernels/cuda/multiply.cpp)
  target_sources(antiphon_objects PRIVATE actors/kernels/cuda/kernels.cu actors/kernels/cuda/rank.cu)
endif()

# Highway compiles these by including them again for each instruction set.
set(vector_sources actors/kernels/cpu/compression.cpp actors/kernels/cpu/elementwise.cpp
                   actors/kernels/cpu/reduce.cpp runtime/bytes.cpp)
target_sources(antiphon_objects PRIVATE ${vector_sources})
# After a precompiled header, GCC 12 cannot compile AVX-512's intrinsics without optimising.
set_source_files_properties(${vector_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
# A project that fetches the library often names no build type, and would get it unoptimised.
target_compile_options(antiphon_objects PRIVATE $<$<CONFIG:>:-O2>)
# For processors without vectors, plain scalars. Clang takes minutes over Highway's emulated ones.
set_source_files_properties(actors/kernels/cpu/reduce.cpp PROPERTIES COMPILE_DEFINITIONS HWY_BROKEN_EMU128=1)
# And this one alone sees Eigen.
target_sources(antiphon_objects PRIVATE actors/kernels/cpu/low_rank.cpp)
