add_library(simclr_runtime STATIC
  collective_check.cpp cpu_device.cpp describe_failure.cpp host_resources.cpp launch.cpp
  thread_plan.cpp watchdog.cpp world.cpp)
target_link_libraries(simclr_runtime PUBLIC simclr_io PRIVATE simclr_cpu MPI::MPI_CXX fmt::fmt)
# So that the loops of --wire bf16 vectorise.
set_source_files_properties(cpu_device.cpp PROPERTIES COMPILE_OPTIONS -O3)

# A program links one library that defines the GPU's part of device.h.
add_library(simclr_no_cuda_device STATIC no_cuda_device.cpp)
if(NOT SIMCLR_HAS_CUDA)
  add_library(simclr_gpu_device ALIAS simclr_no_cuda_device)
  return()
endif()

# Without CUDA and NCCL themselves, so that the tests can link it to their stand-ins.
add_library(simclr_cuda_device OBJECT cuda_device.cpp nccl_collectives.cpp nccl_communicator.cpp)
target_include_directories(simclr_cuda_device SYSTEM
  PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_link_libraries(simclr_cuda_device PUBLIC simclr_runtime simclr_cpu fmt::fmt)

add_library(simclr_gpu_device STATIC nccl_library.cpp)
target_link_libraries(simclr_gpu_device PUBLIC simclr_cuda_device simclr_cuda ${CMAKE_DL_LIBS})
