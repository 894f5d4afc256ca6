# The seam between the model and its back ends.
add_library(simclr_kernels STATIC update_chunks.cpp)
add_subdirectory(cpu)
