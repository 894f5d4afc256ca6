cmake_minimum_required(VERSION 3.22)
project(simclr_trainer VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Self-supervised pre-training of image encoders on HPC clusters")

option(SIMCLR_SLOW_TESTS "Also build the tests that need sanitizers or CUTLASS" OFF)
option(SIMCLR_WERROR "Treat compiler warnings as errors" OFF)
option(SIMCLR_CPU_KERNELS_ONLY "Build only the CPU kernels and their tests" OFF)
set(SIMCLR_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Compiler)
include(Layers)
if(SIMCLR_CPU_KERNELS_ONLY)
  include(CpuKernelsOnly)
  return()
endif()
include(Dependencies)
include(Cuda)

add_subdirectory(kernels)
add_subdirectory(io)
add_subdirectory(app)
include(Install)

if(SIMCLR_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
