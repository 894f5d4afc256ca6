add_library(late_fence MODULE late_fence.cpp)
target_link_libraries(late_fence PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(late_fence PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The program on MPICH, beside a build on Open MPI. Only the files that include mpi.h are compiled
# again. Their objects and MPICH come first in the link, so nothing of Open MPI is left in it.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND AND NOT HDF5_IS_PARALLEL)
  pkg_check_modules(MPICH QUIET IMPORTED_TARGET mpich)
endif()
if(NOT MPICH_FOUND OR SIMCLR_SANITIZE)
  return()
endif()

set(comm ${PROJECT_SOURCE_DIR}/app/runtime)
add_executable(trainer_mpich ${comm}/cpu_device.cpp ${comm}/world.cpp)
target_compile_definitions(trainer_mpich PRIVATE MPICH_SKIP_MPICXX)
target_link_options(trainer_mpich PRIVATE LINKER:--as-needed)
target_link_libraries(trainer_mpich
  PRIVATE PkgConfig::MPICH simclr_main simclr_app simclr_cpu simclr_no_cuda_device)
set_target_properties(trainer_mpich PROPERTIES
  OUTPUT_NAME trainer RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mpich)
