add_library(record_updates_main OBJECT record_updates.cpp)
target_link_libraries(record_updates_main PUBLIC simclr_app)
add_executable(record_updates)
target_link_libraries(record_updates PRIVATE record_updates_main simclr_app simclr_no_cuda_device)
set_target_properties(record_updates PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(slow_reads MODULE slow_reads.cpp)
set_target_properties(slow_reads PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

simclr_add_gtest(host_resources_tests LABEL app
  SOURCES host_resources_test.cpp LIBRARIES simclr_runtime)
simclr_add_gtest(loader_tests LABEL app SOURCES loader_test.cpp LIBRARIES simclr_loader)
simclr_add_gtest(jpeg_input_tests LABEL app
  SOURCES jpeg_input_test.cpp LIBRARIES simclr_loader JPEG::JPEG)
simclr_add_gtest(onnx_size_tests LABEL app SOURCES onnx_size_test.cpp LIBRARIES simclr_onnx)
simclr_add_gtest(device_features_tests LABEL app
  SOURCES device_features_test.cpp LIBRARIES simclr_eval)
