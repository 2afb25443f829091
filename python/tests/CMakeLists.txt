# Each test is a job, all of whose processes run the same pytest.

set(python PYTHONPATH=${PROJECT_BINARY_DIR}/python)
set(mpirun OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader
           ${MPIEXEC_EXECUTABLE} --oversubscribe)
set(torchrun ${Python_EXECUTABLE} -m torch.distributed.run --standalone --local-addr 127.0.0.1)
set(pytest -m pytest -q -x)

function(add_python_test name)
  add_test(NAME python.${name} COMMAND ${CMAKE_COMMAND} -E env ${python} GLOO_SOCKET_IFNAME=lo ${ARGN}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endfunction()

add_python_test(alone ${Python_EXECUTABLE} ${pytest} job test_continuations.py test_elastic.py test_giving_up.py
                test_optional_libraries.py test_process.py test_reduce_op.py)
add_python_test(rpc ${Python_EXECUTABLE} ${pytest} test_rpc.py)
add_python_test(parameter_server ${Python_EXECUTABLE} ${pytest} test_parameter_server.py)
add_python_test(tcp.3 ANTIPHON_TRANSPORT=tcp ${PROJECT_SOURCE_DIR}/tests/gpu/ranks.sh 3 ${Python_EXECUTABLE} ${pytest} job)
add_python_test(example ${PROJECT_SOURCE_DIR}/tests/gpu/ranks.sh 2 ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/examples/hello.py)
add_python_test(bench.elastic ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/bench/elastic.py --quick)
if(ANTIPHON_WITH_MPI)
  foreach(transport IN ITEMS shm mpi)
    add_python_test(${transport}.2 ANTIPHON_TRANSPORT=${transport} ${mpirun} -n 2 ${Python_EXECUTABLE} ${pytest} job)
  endforeach()
  add_python_test(mpi4py.first ANTIPHON_TRANSPORT=mpi ${mpirun} -n 3 ${Python_EXECUTABLE} beside_mpi4py.py first)
  add_python_test(mpi4py.second ${mpirun} -n 3 ${Python_EXECUTABLE} beside_mpi4py.py second)
endif()

if(TARGET antiphon_emulator)
  add_subdirectory(cuda)
endif()

if(TARGET torch_backend)
  add_python_test(torch.3 ${torchrun} --nproc-per-node 3 ${pytest} torch_job)
  add_python_test(torch.spawn ${Python_EXECUTABLE} torch_launchers.py spawn)
  add_subdirectory(torch_process)
  add_python_test(torch.recipes ${Python_EXECUTABLE} ${pytest} recipes/test_torch.py)
  add_python_test(bench.parameter_server ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/bench/parameter_server.py --quick)
  if(ANTIPHON_WITH_MPI)
    add_python_test(torch.mpirun ${mpirun} -n 2 ${Python_EXECUTABLE} torch_launchers.py)
    # The benchmark fails if a result is wrong. Its timings are ignored.
    add_python_test(bench ${mpirun} -n 2 ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/bench/from_python.py --quick)
  endif()
endif()
