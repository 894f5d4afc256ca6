# The CUDA back end's own sources, built by the host compiler to run on an emulated GPU.
find_path(BOOST_INCLUDE_DIR boost/context/fiber.hpp)
find_library(BOOST_CONTEXT_LIBRARY boost_context)
if(NOT BOOST_INCLUDE_DIR OR NOT BOOST_CONTEXT_LIBRARY)
  message(WARNING "The cuda_on_cpu tests are left out: they need libboost-context-dev.")
  return()
endif()

# The kernels need fused multiply-adds, and the tensor cores' arithmetic needs wide vectors.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }" HAS_AVX2)
  set(instruction_set -march=x86-64-v3)
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU OR NOT (HAS_AVX2 OR CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64))
  message(WARNING "The cuda_on_cpu tests are left out: they need GCC, and AVX2 or aarch64.")
  return()
endif()

get_target_property(kernels simclr_cuda SIMCLR_KERNEL_SOURCES)
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-ffp-contract=fast;$<TARGET_PROPERTY:SIMCLR_KERNEL_OPTIONS>")

# The tensor cores touch no global memory, so the sanitized build takes them at full speed.
add_library(simclr_tensor_core OBJECT tensor_core.cpp wgmma.cpp)
target_include_directories(simclr_tensor_core SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(simclr_tensor_core PRIVATE
  ${instruction_set} -fno-strict-aliasing -fopenmp-simd -fno-trapping-math)

function(simclr_add_cuda_on_cpu name)
  add_library(${name} STATIC ${kernels} $<TARGET_OBJECTS:simclr_tensor_core>
    block_races.cpp copies.cpp device_memory.cpp executor.cpp instructions.cpp launch.cpp
    machine.cpp mbarrier.cpp runtime.cpp shared_memory.cpp streams.cpp tma.cpp)
  target_compile_options(${name} PUBLIC -iquote${CMAKE_CURRENT_SOURCE_DIR}/overrides)
  target_include_directories(${name} SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
  target_compile_options(${name} PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas ${ARGN}
    PRIVATE ${instruction_set})
  target_link_options(${name} PUBLIC ${ARGN})
  target_link_libraries(${name} PUBLIC simclr_cuda_host ${BOOST_CONTEXT_LIBRARY})
endfunction()

simclr_add_cuda_on_cpu(simclr_cuda_on_cpu)
# These calls go to access_hooks.cpp, unless the whole build has a real sanitizer.
set(hooks -fsanitize=thread,alignment -fno-sanitize-recover=all
  --param=tsan-instrument-func-entry-exit=0 -Wno-unused-command-line-argument)
if(NOT SIMCLR_SANITIZE)
  set_target_properties(simclr_cuda_on_cpu PROPERTIES SIMCLR_KERNEL_OPTIONS "${hooks}")
  target_sources(simclr_cuda_on_cpu PRIVATE access_hooks.cpp)
  set(access_test access_test.cpp)
  simclr_add_gtest(traffic_tests LABEL cuda_on_cpu SOURCES traffic_test.cpp
    LIBRARIES simclr_app simclr_no_cuda_device simclr_cuda_on_cpu)
endif()
simclr_add_gtest(emulator_tests LABEL cuda_on_cpu
  SOURCES ${access_test} arithmetic_test.cpp bench_test.cpp executor_test.cpp far_address_test.cpp
    fault_test.cpp launch_test.cpp occupancy_test.cpp tma_test.cpp wgmma_test.cpp
  LIBRARIES simclr_cuda_on_cpu simclr_cpu)

add_executable(emulated_trainer mpi.cpp nccl.cpp)
target_link_libraries(emulated_trainer
  PRIVATE simclr_main simclr_app simclr_cuda_device simclr_cuda_on_cpu MPI::MPI_CXX)
add_executable(emulated_record_updates mpi.cpp nccl.cpp)
target_link_libraries(emulated_record_updates
  PRIVATE record_updates_main simclr_app simclr_cuda_device simclr_cuda_on_cpu MPI::MPI_CXX)
set_target_properties(emulated_trainer emulated_record_updates PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
simclr_add_pytests(. LABEL cuda_on_cpu)

if(NOT SIMCLR_SLOW_TESTS)
  return()
endif()

simclr_add_gtest(full_size_tests LABEL cuda_on_cpu_slow SOURCES full_size_test.cpp
  LIBRARIES simclr_cuda_on_cpu simclr_cpu)

simclr_add_cuda_on_cpu(simclr_cuda_on_cpu_sanitized
  -fsanitize=address,alignment,signed-integer-overflow -fno-sanitize-recover=all -O1 -g1)

# CuTe comes with CUTLASS, which conda-forge installs beside the Python that has PyTorch.
find_path(CUTE_INCLUDE_DIR cute/tensor.hpp HINTS ${SIMCLR_PYTHON}/../../include REQUIRED)
simclr_add_gtest(cute_tests LABEL cuda_on_cpu_slow SOURCES cute_test.cpp
  LIBRARIES simclr_cuda_on_cpu)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
target_include_directories(cute_tests SYSTEM PRIVATE ${CUTE_INCLUDE_DIR} ${cccl})
target_compile_options(cute_tests PRIVATE -O0)

add_test(NAME cuda_on_cpu.WrappersCompileAsNvidiasDo
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare-wrappers ${CMAKE_CUDA_COMPILER} ${CUTE_INCLUDE_DIR})
set_tests_properties(cuda_on_cpu.WrappersCompileAsNvidiasDo PROPERTIES LABELS cuda_on_cpu_slow)

# Where ptxas cannot prove the sums untouched, it waits after every wgmma, and only remarks on it.
foreach(file forward input_gradient linear weight_gradient)
  add_test(NAME cuda_on_cpu.WgmmaIsNotSerialized.${file} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -arch=sm_90a -cubin -I. kernels/cuda/hopper/${file}.cu
      -o ${CMAKE_CURRENT_BINARY_DIR}/${file}.cubin)
  set_tests_properties(cuda_on_cpu.WgmmaIsNotSerialized.${file} PROPERTIES LABELS cuda_on_cpu_slow
    FAIL_REGULAR_EXPRESSION "Performance Loss|serialized|is injected")
endforeach()
