# Ranks, collectives, devices, tuning, the launcher and signals.
set(cuda_sources cuda_device.cpp cuda_tuning.cpp nccl_collectives.cpp nccl_communicator.cpp)
simclr_add_layer(simclr_runtime USES simclr_cli simclr_cpu simclr_cuda_layer
  PUBLIC simclr::Random123 PRIVATE MPI::MPI_CXX ZLIB::ZLIB
  EXCLUDE ${cuda_sources} nccl_library.cpp no_cuda_device.cpp)
# So that the loops of --wire bf16 vectorise.
set_source_files_properties(cpu_device.cpp PROPERTIES COMPILE_OPTIONS -O3)
# tests/slurm replaces the first two, which call MPI. The third needs one of the libraries below.
set_source_files_properties(cpu_device.cpp world.cpp device_options.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# A program links one library that defines the GPU's part of device.h. They are object libraries
# because they and simclr_runtime call each other.
add_library(simclr_no_cuda_device OBJECT no_cuda_device.cpp)
if(NOT SIMCLR_HAS_CUDA)
  add_library(simclr_gpu_device ALIAS simclr_no_cuda_device)
  return()
endif()

# Without CUDA and NCCL themselves, so that the tests can link it to the emulator.
add_library(simclr_cuda_device OBJECT ${cuda_sources})
target_include_directories(simclr_cuda_device SYSTEM
  PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_link_libraries(simclr_cuda_device PUBLIC simclr_runtime)

add_library(simclr_gpu_device OBJECT nccl_library.cpp)
target_sources(simclr_gpu_device INTERFACE $<TARGET_OBJECTS:simclr_cuda_device>)
target_link_libraries(simclr_gpu_device PUBLIC simclr_cuda_device simclr_cuda ${CMAKE_DL_LIBS})
