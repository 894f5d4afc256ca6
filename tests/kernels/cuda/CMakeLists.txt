add_library(simclr_cuda_variant_tests OBJECT
  attention_test.cpp linear_variant_test.cpp variant_test.cpp)
target_link_libraries(simclr_cuda_variant_tests PUBLIC simclr_cuda_host GTest::gtest)

simclr_add_gtest(gpu_tests LABEL gpu SOURCES gpu_backends.cpp
  LIBRARIES simclr_operation_tests simclr_cuda_variant_tests simclr_cuda simclr_cpu)

# One process runs all cases, because it ends by checking that they have launched every kernel.
function(simclr_add_emulated_tests name label)
  add_executable(${name} emulated_backends.cpp)
  target_link_libraries(${name} PRIVATE ${ARGN} simclr_cuda_variant_tests GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME cuda_on_cpu.${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(cuda_on_cpu.${name} PROPERTIES LABELS ${label} TIMEOUT 900)
endfunction()

if(TARGET simclr_cuda_on_cpu)
  simclr_add_emulated_tests(emulated_operation_tests cuda_on_cpu
    simclr_operation_tests simclr_cuda_on_cpu)
endif()

if(TARGET simclr_cuda_on_cpu_sanitized)
  # Under AddressSanitizer the rig leaves out its guard bands, which would hide stray reads.
  simclr_add_emulated_tests(sanitized_operation_tests cuda_on_cpu_slow
    simclr_reference simclr_cuda_on_cpu_sanitized)
  set_tests_properties(cuda_on_cpu.sanitized_operation_tests PROPERTIES
    ENVIRONMENT GTEST_FILTER=-*PassesTheSlowCases*)
  target_sources(sanitized_operation_tests PRIVATE ../rig.cpp
    "$<FILTER:$<TARGET_OBJECTS:simclr_operation_tests>,EXCLUDE,/rig\\.cpp>")
endif()
