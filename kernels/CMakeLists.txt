add_subdirectory(math)

# The back-end interface and its operations.
simclr_add_layer(simclr_kernels USES simclr_math SUBFOLDERS ops)

add_subdirectory(cpu)
add_subdirectory(cuda)
