# Decides ANTIPHON_WITH_CUDA, and with it enables the language.

if(NOT DEFINED ANTIPHON_WITH_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
option(ANTIPHON_WITH_CUDA "Take buffers on CUDA devices; on if there is a toolkit" ${CUDAToolkit_FOUND})
if(NOT ANTIPHON_WITH_CUDA)
  message(STATUS "Antiphon is built without CUDA")
  return()
endif()

find_package(CUDAToolkit 12 REQUIRED)
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# Machine code for each generation from Turing on that the toolkit knows. For a later GPU, the driver
# compiles the PTX of the last.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    set(architectures 75-real 80-real 90-real 100-real 120)
  else()
    set(architectures 75-real 80-real 90)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The GPUs to compile kernels for")
endif()
enable_language(CUDA)
# So that the library loads where there is no CUDA. It is linked as CUDA::cudart_static.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
# CMake 3.25.1 does not know this standard for nvcc.
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA17_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA17_EXTENSION_COMPILE_OPTION -std=c++20)
