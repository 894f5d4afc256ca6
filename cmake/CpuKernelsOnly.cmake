# The CPU kernels and their tests need neither MPI nor HDF5, so they are easy to cross-compile.
foreach(package Threads hwy fmt GTest)
  find_package(${package} REQUIRED)
endforeach()
include(AddGtest)
enable_testing()
add_subdirectory(kernels)
add_subdirectory(tests/kernels)
