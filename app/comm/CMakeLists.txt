add_library(simclr_comm STATIC cpu_device.cpp host_resources.cpp launch.cpp watchdog.cpp world.cpp)
target_link_libraries(simclr_comm PUBLIC simclr_io PRIVATE simclr_cpu MPI::MPI_CXX fmt::fmt)

# A program links one library that defines why_no_gpu() and open_cuda_device().
add_library(simclr_no_cuda_device STATIC no_cuda_device.cpp)
if(NOT SIMCLR_HAS_CUDA)
  add_library(simclr_gpu_device ALIAS simclr_no_cuda_device)
  return()
endif()

# Without CUDA and NCCL themselves, so that the tests can link it to their stand-ins.
add_library(simclr_cuda_device OBJECT cuda_device.cpp nccl_collectives.cpp nccl_communicator.cpp)
target_include_directories(simclr_cuda_device SYSTEM
  PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_link_libraries(simclr_cuda_device PUBLIC simclr_comm simclr_cpu fmt::fmt)

add_library(simclr_gpu_device STATIC)
target_link_libraries(simclr_gpu_device PUBLIC simclr_cuda_device simclr_cuda NCCL::nccl)
