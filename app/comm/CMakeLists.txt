add_library(simclr_comm STATIC cpu_device.cpp host_resources.cpp launch.cpp watchdog.cpp world.cpp)
target_link_libraries(simclr_comm PUBLIC simclr_io PRIVATE simclr_cpu MPI::MPI_CXX fmt::fmt)

# A program links one library that defines why_no_gpu() and open_cuda_device().
add_library(simclr_no_cuda_device STATIC no_cuda_device.cpp)
add_library(simclr_gpu_device ALIAS simclr_no_cuda_device)
