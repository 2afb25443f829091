# The tests that run under mpirun.

# By default, Open MPI refuses to run as root or with more ranks than cores. It also keeps memory
# until exit, which looks like a leak.
set(mpirun OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 ASAN_OPTIONS=detect_leaks=0
           OMPI_MCA_btl=self,vader ${MPIEXEC_EXECUTABLE} --oversubscribe)

add_conformance_tests(mpi ANTIPHON_TRANSPORT=mpi ${mpirun} -n <n> ${conformance})
# Under a sanitizer, the runs with threads and on two hosts cover these transports.
if(NOT ANTIPHON_SANITIZE)
  add_conformance_tests(shm ANTIPHON_TRANSPORT=shm ${mpirun} -n <n> ${conformance})
  add_conformance_test(tcp.3 ANTIPHON_TRANSPORT=tcp ${mpirun} -n 3 ${conformance})
endif()

# Makes the library see two hosts, with shared memory within each and MPI between them.
function(on_two_hosts result)
  set(${result} -n 2 ${CMAKE_COMMAND} -E env ANTIPHON_HOST_ID=a ${ARGN} :
                -n 3 ${CMAKE_COMMAND} -E env ANTIPHON_HOST_ID=b ${ARGN} PARENT_SCOPE)
endfunction()
on_two_hosts(hosts ${conformance})
if(NOT ANTIPHON_SANITIZE)
  add_conformance_test(shm_and_mpi ${mpirun} ${hosts})
endif()

function(add_mpirun_test name)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E env ${ARGN})
endfunction()

# Each of these cases needs a process of its own, since MPI starts only once.
add_executable(mpi_tests programs/host_program_test.cpp programs/memory_test.cpp)
target_link_libraries(mpi_tests PRIVATE antiphon::antiphon MPI::MPI_CXX test_support)
set(mpi_tests $<TARGET_FILE:mpi_tests>)
foreach(case IN ITEMS own_communicators plain_mpi_init finalize_first bad_launches
                     forked_child_exits)
  add_mpirun_test(host_program.${case} ${mpirun} -n 4 ${mpi_tests} --run_test=host_program/${case})
endforeach()
function(add_kill_test case transport)
  add_mpirun_test(host_program.${case}.${transport} ANTIPHON_TRANSPORT=${transport} ${mpirun}
                  --enable-recovery -n 3 ${mpi_tests} --run_test=host_program/${case})
  set_tests_properties(
    host_program.${case}.${transport}
    PROPERTIES PASS_REGULAR_EXPRESSION "2 survivors.*2 survivors" FAIL_REGULAR_EXPRESSION "error: in|Sanitizer")
endfunction()
add_kill_test(survives_a_kill shm)
add_kill_test(survives_a_kill mpi)
add_kill_test(trains_through_a_kill shm)
add_kill_test(trains_through_a_kill tcp)
add_mpirun_test(host_program.admits_an_outsider ANTIPHON_TRANSPORT=mpi ${mpirun} -n 2 ${mpi_tests}
                --run_test=host_program/admits_an_outsider)
set(live_exit ${mpirun} -n 4 ${mpi_tests} --run_test=host_program/exit_with_a_live_runtime)
add_mpirun_test(host_program.exit_with_a_live_runtime.mpi ANTIPHON_TRANSPORT=mpi ${live_exit})
add_mpirun_test(host_program.exit_with_a_live_runtime.tls ANTIPHON_TRANSPORT=tcp ANTIPHON_TLS=1 ${live_exit})
on_two_hosts(hosts ${mpi_tests} --run_test=host_program/transport_by_host)
add_mpirun_test(host_program.transport_by_host ${mpirun} ${hosts})

if(NOT ANTIPHON_SANITIZE)
  foreach(transport IN ITEMS shm mpi tcp)
    foreach(case IN ITEMS above_4_gib working_memory reply_without_a_copy beyond_the_cache)
      add_mpirun_test(memory.${case}.${transport} ANTIPHON_TRANSPORT=${transport} ${mpirun} -n 2
                      ${mpi_tests} --run_test=memory/${case})
      set_tests_properties(memory.${case}.${transport} PROPERTIES RESOURCE_LOCK memory
                                                                  SKIP_REGULAR_EXPRESSION "SKIPPED")
    endforeach()
  endforeach()
endif()

if(TARGET hello)
  add_mpirun_test(examples.hello ${mpirun} -n 3 $<TARGET_FILE:hello>)
  set_tests_properties(examples.hello PROPERTIES PASS_REGULAR_EXPRESSION
                                                 "^3 ranks, whose numbers add up to 3\n$")
  foreach(hook IN ITEMS allreduce powersgd)
    add_mpirun_test(examples.train.${hook} ${mpirun} -n 3 $<TARGET_FILE:train> --epochs 2 --hook ${hook})
    set_tests_properties(examples.train.${hook} PROPERTIES PASS_REGULAR_EXPRESSION "identical on all 3"
                                                           FAIL_REGULAR_EXPRESSION "below the required")
  endforeach()
  if(NOT ANTIPHON_SANITIZE)
    add_mpirun_test(examples.train_elastic OMPI_MCA_btl=self,vader ${PROJECT_SOURCE_DIR}/examples/elastic/demo.sh
                    $<TARGET_FILE:train_elastic> 3)
  endif()
  add_mpirun_test(examples.halo ${mpirun} -n 6 $<TARGET_FILE:halo>)
  add_mpirun_test(examples.pipeline ${mpirun} -n 3 $<TARGET_FILE:pipeline>)
  add_test(NAME examples.service
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/service.sh $<TARGET_FILE:service_client> env ${mpirun} -n 3
                   $<TARGET_FILE:service>)
  # With --enable-recovery, mpirun's exit status is always 0. The other shard must have
  # every push: 500, 500 and 251 steps on two tables, less the few by which one worker may lag.
  add_mpirun_test(examples.parameter_server ${mpirun} --enable-recovery -n 6
                  $<TARGET_FILE:parameter_server> --kill 5 --kill-server)
  set_tests_properties(
    examples.parameter_server
    PROPERTIES PASS_REGULAR_EXPRESSION "accuracy: 7[0-9].*shard 0: [^\n]* [1-9][0-9]* lost.*shard 1: [^\n]* 2(49[6-9]|50[0-2]) updates, 0 lost"
               FAIL_REGULAR_EXPRESSION "parameter_server: ")
endif()

if(TARGET antiphon-bench)
  # The benchmark fails if any result is wrong. The test ignores its times.
  add_mpirun_test(bench ${mpirun} -n 3 $<TARGET_FILE:antiphon-bench> --sizes 4,100K --seconds 0
                  --json bench.json)
  add_mpirun_test(bench.scenarios ${mpirun} -n 3 $<TARGET_FILE:antiphon-bench> --seconds 0 --sizes 100K
                  --json scenarios.json --scenarios
                  server_rate,match_cost,overlap,latency_under_load,busy_core,mass_failure,agreement,bare_loop,conversion)
endif()
if(TARGET antiphon-bench-rpc)
  add_test(NAME bench.rpc COMMAND antiphon-bench-rpc --rounds 1 --seconds 0 --idle-clients 20 --rows 1000)
endif()
