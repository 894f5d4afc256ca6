# The seam between the model and its back ends.
add_library(simclr_kernels STATIC dry_run_backend.cpp update_chunks.cpp)
add_subdirectory(cpu)

if(SIMCLR_HAS_CUDA)
  add_subdirectory(cuda)
endif()
