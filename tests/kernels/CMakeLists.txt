add_library(simclr_reference STATIC ../reference/distillation.cpp ../reference/matrix.cpp
  ../reference/layers.cpp ../reference/loss.cpp ../reference/transformer.cpp
  ../reference/update.cpp ../reference/views.cpp)

# The operation tests, built once. A test program links these and defines backends_under_test().
add_library(simclr_operation_tests OBJECT rig.cpp
  distillation_test.cpp matrix_test.cpp update_groups_test.cpp
  augment_test.cpp fused_norm_test.cpp layer_test.cpp step_test.cpp tokens_test.cpp
  transformer_test.cpp)
target_link_libraries(simclr_operation_tests PUBLIC simclr_reference simclr_kernels GTest::gtest)

simclr_add_gtest(cpu_tests LABEL cpu
  SOURCES cpu/backends.cpp cpu/dispatch_test.cpp cpu/same_bits_test.cpp
  LIBRARIES simclr_operation_tests simclr_cpu hwy::hwy)
