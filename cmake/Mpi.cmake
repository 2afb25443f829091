# Finds MPI, and sets `mpi_soname` to the name by which the library is loaded at run time.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

# The file that the linker is given may be a linker script, so this asks a linked program.
set(mpi_program ${PROJECT_BINARY_DIR}/CMakeFiles/mpi_program)
try_compile(
  links_mpi
  SOURCE_FROM_CONTENT main.cpp "#include <mpi.h>\nint main() { return MPI_Finalize(); }"
  LINK_LIBRARIES MPI::MPI_CXX
  COPY_FILE ${mpi_program}
  NO_CACHE)
execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${mpi_program} OUTPUT_VARIABLE mpi_headers)
if(NOT links_mpi OR NOT mpi_headers MATCHES "NEEDED +(libmpi(ch)?\\.so[.0-9]*)")
  message(FATAL_ERROR "Antiphon needs a shared libmpi, but found ${MPI_CXX_LIBRARIES}. "
                      "ANTIPHON_WITH_MPI=OFF builds without MPI.")
endif()
set(mpi_soname ${CMAKE_MATCH_1})
