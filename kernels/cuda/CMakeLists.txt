# The layer only checks the includes. The two libraries below compile its sources.
file(GLOB_RECURSE host CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
simclr_add_layer(simclr_cuda_layer USES simclr_kernels
  SUBFOLDERS attention conv fused hopper linear loss mma EXCLUDE ${host})
if(NOT SIMCLR_HAS_CUDA)
  return()
endif()

# The tests build these a second time, with the host compiler.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)

# Without a run time, so that the tests can link it to theirs.
list(REMOVE_ITEM host kernel_module.cpp)
add_library(simclr_cuda_host OBJECT ${host})
target_include_directories(simclr_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(simclr_cuda_host PUBLIC simclr_cuda_layer ${CMAKE_DL_LIBS})

add_library(simclr_cuda STATIC ${kernels} kernel_module.cpp)
target_link_libraries(simclr_cuda PUBLIC simclr_cuda_host CUDA::cudart_static)
set_target_properties(simclr_cuda PROPERTIES SIMCLR_KERNEL_SOURCES "${kernels}")

# A register that spills, or an array that ends in local memory, can halve a kernel's speed.
set(warnings -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(SIMCLR_WERROR)
  list(APPEND warnings --Werror=all-warnings)
endif()
target_compile_options(simclr_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${warnings}>")
