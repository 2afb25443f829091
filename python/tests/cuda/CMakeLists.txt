# The CUDA paths of the package and of the torch backend, on the emulator. The hardware bundle runs
# the same files on a GPU.

set(emulated LD_PRELOAD=$<TARGET_FILE:antiphon_emulator>)
set(two_ranks ${PROJECT_SOURCE_DIR}/tests/gpu/ranks.sh 2 ${Python_EXECUTABLE} ${pytest})

add_python_test(emulated.nccl ${emulated} ${two_ranks} test_package.py)
add_python_test(emulated.shared_gpu ${emulated} ANTIPHON_TEST_GPUS=1 ${two_ranks} test_package.py)

# It needs torch 2.16's interface to a stream's handle.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m; d = m.distribution('torch'); print(d.version, d.locate_file('torch'), sep=';', end='')"
  OUTPUT_VARIABLE torch ERROR_QUIET)
list(POP_FRONT torch torch_version torch_folder)
if(TARGET torch_backend AND torch_version VERSION_GREATER_EQUAL 2.16)
  add_library(emulated_torch MODULE emulated_torch.cpp)
  target_compile_features(emulated_torch PRIVATE cxx_std_20)
  target_include_directories(emulated_torch SYSTEM PRIVATE ${torch_folder}/include)
  target_link_libraries(emulated_torch PRIVATE ${torch_folder}/lib/libc10.so)
  add_python_test(torch.emulated.streams ${emulated} ANTIPHON_TEST_EMULATED_TORCH=$<TARGET_FILE:emulated_torch>
                  ${Python_EXECUTABLE} ${pytest} test_torch_streams.py)
endif()
if(TARGET torch_backend)
  add_python_test(torch.emulated.training ${emulated} ${two_ranks} test_torch_training.py)
endif()
