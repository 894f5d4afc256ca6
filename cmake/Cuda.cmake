# Finds the CUDA toolkit and NCCL. Sets SIMCLR_HAS_CUDA, and with it NCCL_INCLUDE_DIR and
# NCCL_LIBRARY_DIR.
set(SIMCLR_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set_property(CACHE SIMCLR_CUDA PROPERTY STRINGS AUTO ON OFF)

# Sets `why_not` unless there is a usable nvcc, which the cache then names.
function(simclr_find_nvcc why_not)
  find_program(SIMCLR_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc NAMES_PER_DIR
    HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT SIMCLR_NVCC)
    set(${why_not} "nvcc was not found (install the CUDA toolkit, or set CUDA_HOME)" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND ${SIMCLR_NVCC} --version OUTPUT_VARIABLE banner)
  if(NOT banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    set(${why_not} "${SIMCLR_NVCC} is older than CUDA 12" PARENT_SCOPE)
    unset(SIMCLR_NVCC CACHE)
  endif()
endfunction()

# PyTorch's wheels bring an NCCL too, so a notebook usually has one. -E looks past pip's build
# isolation, which hides them through PYTHONPATH.
function(simclr_find_nccl why_not)
  get_filename_component(toolkit ${SIMCLR_NVCC}/../.. ABSOLUTE)
  execute_process(
    COMMAND python3 -E -c "import nvidia.nccl; print(list(nvidia.nccl.__path__)[0])"
    OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(places HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${toolkit} PATHS ${wheel})
  find_path(NCCL_INCLUDE_DIR nccl.h ${places} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR ${places} PATH_SUFFIXES lib lib64)
  if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    set(${why_not} "NCCL was not found (install libnccl-dev, or set NCCL_HOME)" PARENT_SCOPE)
  endif()
endfunction()

set(why_no_cuda "")
if(NOT SIMCLR_CUDA)
  set(why_no_cuda "SIMCLR_CUDA is OFF")
else()
  simclr_find_nvcc(why_no_cuda)
endif()
if(NOT why_no_cuda)
  simclr_find_nccl(why_no_cuda)
endif()

if(why_no_cuda)
  set(SIMCLR_HAS_CUDA OFF)
  if(SIMCLR_CUDA AND NOT SIMCLR_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "SIMCLR_CUDA is ON, but ${why_no_cuda}.")
  endif()
  execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(gpus MATCHES "^GPU " OR EXISTS /dev/nvidia0)
    message(WARNING "THIS MACHINE HAS AN NVIDIA GPU, BUT THIS BUILD WILL USE ONLY THE CPU: "
                    "${why_no_cuda}.")
  else()
    message(STATUS "Building for the CPU only: ${why_no_cuda}")
  endif()
  return()
endif()

set(SIMCLR_HAS_CUDA ON)
set(CMAKE_CUDA_COMPILER ${SIMCLR_NVCC})
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # sm_86 and sm_89 run the sm_80 code. Only Hopper can run code for 90a, so the driver compiles the
  # PTX for sm_80 on anything newer.
  set(hopper 90a)
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.24 AND CMAKE_VERSION VERSION_LESS 3.25.1)
    set(hopper 90)
    message(STATUS "Leaving out the wgmma kernels: CMake ${CMAKE_VERSION} may refuse sm_90a")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "75-real;80;${hopper}-real" CACHE STRING "CUDA architectures")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # these do not know that nvcc has C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

get_filename_component(NCCL_LIBRARY_DIR ${NCCL_LIBRARY} DIRECTORY)
message(STATUS "Building for CUDA ${CUDAToolkit_VERSION}: ${CMAKE_CUDA_ARCHITECTURES}")
