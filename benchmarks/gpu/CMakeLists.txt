add_executable(kernel_timer kernel_timer.cpp)
target_link_libraries(kernel_timer PRIVATE simclr_cuda simclr_cpu fmt::fmt)
set_target_properties(kernel_timer PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
