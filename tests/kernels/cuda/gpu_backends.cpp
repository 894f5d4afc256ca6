// The operation tests on the first real GPU, in every precision that it has.
#include <gtest/gtest.h>

#include <climits>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test.h"
#include "tests/kernels/cuda/small_gpus.h"
#include "tests/kernels/fused_norm_test.h"

namespace simclr::test {
namespace {

constexpr int kTuring = 75;
constexpr int kAmpere = 80;

// With an `architecture`, a newer GPU runs the kernels of that one.
BackendUnderTest on_gpu(const std::string& name, DType type, std::optional<int> multiprocessors,
                        std::optional<int> architecture = {}) {
  return {name, [=](std::string& why_not) -> std::unique_ptr<Backend> {
            why_not = cuda::why_no_gpu().value_or("");
            if (!why_not.empty()) return nullptr;
            const cuda::Gpu gpu = cuda::describe_gpu(0);
            why_not = cuda::why_unfit(gpu, type).value_or("");
            if (!why_not.empty()) return nullptr;
            cuda::Target target = cuda::target_for(gpu, type);
            target.multiprocessors = multiprocessors.value_or(gpu.multiprocessors);
            target.architecture = std::min(target.architecture, architecture.value_or(INT_MAX));
            if (architecture) target.has_wgmma = false;
            return std::make_unique<cuda::CudaBackend>(gpu, target);
          }};
}

// Every kernel once, at sizes that compute-sanitizer gets through in seconds.
TEST(SelfTest, PassesAtItsSmallest) {
  if (const auto why = cuda::why_no_gpu()) GTEST_SKIP() << *why;
  int precisions = 0;
  for (const DType type : {DType::kBF16, DType::kF16, DType::kF32}) {
    std::string why_not;
    const std::unique_ptr<Backend> backend = on_gpu("", type, 2).make(why_not);
    if (!backend) continue;
    ++precisions;
    for (const cuda::Check& check :
         cuda::self_test_checks(static_cast<cuda::CudaBackend&>(*backend).target())) {
      EXPECT_NO_THROW(cuda::run_check(check, *backend, *make_cpu_backend(1)));
    }
  }
  EXPECT_GE(precisions, 2);
}

}  // namespace

std::vector<BackendUnderTest> backends_under_test() {
  return {on_gpu("bf16", DType::kBF16, {}), on_gpu("fp16", DType::kF16, {}),
          on_gpu("fp32", DType::kF32, {})};
}

std::vector<BackendUnderTest> small_gpus_under_test() {
  return {on_gpu("bf16", DType::kBF16, 2), on_gpu("fp16", DType::kF16, 2),
          on_gpu("bf16_as_ampere", DType::kBF16, 2, kAmpere),
          on_gpu("fp16_as_ampere", DType::kF16, 2, kAmpere),
          on_gpu("fp16_as_turing", DType::kF16, 2, kTuring)};
}

std::vector<BackendUnderTest> variant_gpus_under_test() {
  std::vector<BackendUnderTest> gpus = backends_under_test();
  gpus.push_back(on_gpu("fp16_as_turing", DType::kF16, {}, kTuring));
  return gpus;
}

// On Hopper, so few multiprocessors make these small products run on wgmma.
INSTANTIATE_TEST_SUITE_P(Also, FusedNorm,
                         ::testing::Values(on_gpu("small_bf16", DType::kBF16, 2),
                                           on_gpu("small_fp16", DType::kF16, 1)),
                         [](const auto& info) { return info.param.name; });

}  // namespace simclr::test
