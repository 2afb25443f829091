# Finds MPI, and sets `mpi_soname` to the name by which the library is loaded at run time.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${MPI_CXX_LIBRARIES} OUTPUT_VARIABLE mpi_headers)
if(NOT mpi_headers MATCHES "SONAME +(libmpi(ch)?\\.so[.0-9]*)")
  message(FATAL_ERROR "Antiphon needs a shared libmpi, but found ${MPI_CXX_LIBRARIES}. "
                      "ANTIPHON_WITH_MPI=OFF builds without MPI.")
endif()
set(mpi_soname ${CMAKE_MATCH_1})
