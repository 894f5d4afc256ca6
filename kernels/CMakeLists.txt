# The back-end interface.
add_library(simclr_kernels STATIC update_chunks.cpp)
add_subdirectory(math)
add_subdirectory(cpu)

if(SIMCLR_HAS_CUDA)
  add_subdirectory(cuda)
endif()
