// The operation tests on emulated GPUs: each architecture, each precision, and each order of
// turns.
#include <gtest/gtest.h>

#include "kernels/cuda/cuda_backend.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/kernels/cuda/small_gpus.h"
#include "tests/kernels/fused_norm_test.h"

namespace simclr::test {
namespace {

using cuda_on_cpu::Order;

BackendUnderTest emulated(const std::string& name, int capability, DType type, int multiprocessors,
                          Order order) {
  return {name, [=](std::string& /*why_not*/) {
            cuda_on_cpu::reset();
            cuda_on_cpu::settings().capability = capability;
            cuda_on_cpu::settings().multiprocessors = multiprocessors;
            cuda_on_cpu::settings().order = order;
            const cuda::Gpu gpu = cuda::describe_gpu(0);
            return std::make_unique<cuda::CudaBackend>(gpu, cuda::target_for(gpu, type));
          }};
}

// What only the whole run can show.
class Coverage : public ::testing::Environment {
  void TearDown() override {
    const cuda_on_cpu::Record& record = cuda_on_cpu::record();
    EXPECT_EQ(record.bank_conflicts, 0) << "in " << record.matrix_loads << " ldmatrix instructions";
    const ::testing::UnitTest& run = *::testing::UnitTest::GetInstance();
    if (run.test_to_run_count() < run.total_test_count()) return;
    EXPECT_GT(record.matrix_loads, 0);
    for (const auto& [kernel, launches] : record.launches) {
      EXPECT_GT(launches, 0) << "no case runs " << kernel;
    }
    std::cout << record.launches.size() << " kernels; " << record.bank_conflicts
              << " bank conflicts in " << record.matrix_loads << " ldmatrix instructions\n";
  }
};

[[maybe_unused]] const auto* const kCoverage = ::testing::AddGlobalTestEnvironment(new Coverage);

}  // namespace

std::vector<BackendUnderTest> backends_under_test() {
  return {emulated("sm75_fp16", 75, DType::kF16, 2, Order::kShuffled),
          emulated("sm80_fp32", 80, DType::kF32, 1, Order::kAscending),
          emulated("sm80_bf16", 80, DType::kBF16, 108, Order::kShuffled),
          emulated("sm90_bf16", 90, DType::kBF16, 132, Order::kDescending)};
}

// Of the GPUs that run the sm_80 code, sm_86 has the least shared memory.
std::vector<BackendUnderTest> small_gpus_under_test() {
  return {emulated("sm75_fp16", 75, DType::kF16, 2, Order::kDescending),
          emulated("sm80_bf16", 80, DType::kBF16, 2, Order::kAscending),
          emulated("sm86_bf16", 86, DType::kBF16, 1, Order::kDescending),
          emulated("sm80_fp16", 80, DType::kF16, 1, Order::kShuffled),
          emulated("sm90_bf16", 90, DType::kBF16, 2, Order::kShuffled),
          emulated("sm90_fp16", 90, DType::kF16, 1, Order::kAscending)};
}

std::vector<BackendUnderTest> variant_gpus_under_test() {
  return {emulated("sm75_fp16", 75, DType::kF16, 2, Order::kAscending),
          emulated("sm80_fp32", 80, DType::kF32, 1, Order::kDescending),
          emulated("sm90_bf16", 90, DType::kBF16, 132, Order::kShuffled),
          emulated("sm90_fp16", 90, DType::kF16, 3, Order::kShuffled)};
}

// What backends_under_test() lacks: one instruction set and type, and a Hopper so small that these
// products run on wgmma.
INSTANTIATE_TEST_SUITE_P(
    Also, FusedNorm,
    ::testing::Values(emulated("sm80_fp16", 80, DType::kF16, 1, Order::kShuffled),
                      emulated("small_sm90_fp16", 90, DType::kF16, 2, Order::kShuffled)),
    [](const auto& info) { return info.param.name; });

TEST(ListedVariants, EachHasAReferenceCase) {
  for (const cuda::ConvVariant& variant : cuda::conv_variants()) {
    SCOPED_TRACE(::testing::Message() << cuda::pass_name(variant.pass) << " " << variant.id);
    EXPECT_EQ(cuda::find_variant(variant.pass, variant.id), &variant) << "its id is taken";
    bool has_case = false;
    for (const BackendUnderTest& gpu : variant_gpus_under_test()) {
      std::string why_not;
      const cuda::Target target = static_cast<cuda::CudaBackend&>(*gpu.make(why_not)).target();
      for (const ConvShape& shape : conv_cases())
        has_case = has_case || variant.takes(target, {variant.pass, shape});
    }
    EXPECT_TRUE(has_case) << "it supports no shape of tests/kernels/cases.h";
  }
}

}  // namespace simclr::test
