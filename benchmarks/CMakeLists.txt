add_executable(cpu_operations cpu/operations.cpp cpu/peak.cpp)
target_link_libraries(cpu_operations PRIVATE simclr_nn benchmark::benchmark hwy::hwy)
target_compile_definitions(cpu_operations PRIVATE $<TARGET_PROPERTY:simclr_cpu,COMPILE_DEFINITIONS>)

add_executable(reader_benchmark reader_benchmark.cpp)
target_link_libraries(reader_benchmark PRIVATE simclr_app simclr_gpu_device)

add_executable(evaluation_benchmark evaluation_benchmark.cpp)
target_link_libraries(evaluation_benchmark PRIVATE simclr_eval simclr_gpu_device)

add_executable(format_benchmark format_benchmark.cpp)
target_link_libraries(format_benchmark PRIVATE simclr_io)

if(SIMCLR_HAS_CUDA)
  add_subdirectory(gpu)
endif()
