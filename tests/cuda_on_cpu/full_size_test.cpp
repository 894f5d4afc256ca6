// The start-up self-test at the sizes that it has on real GPUs, where a failure would stop every
// job.
#include <gmock/gmock.h>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::settings;

class SelfTest : public ::testing::Test {
 protected:
  void TearDown() override { cuda_on_cpu::reset(); }

  // At the GPU's default precision.
  static void run(int capability, int multiprocessors, const std::string& only = "") {
    settings().capability = capability;
    settings().multiprocessors = multiprocessors;
    const Gpu gpu = describe_gpu(0);
    CudaBackend backend(gpu, target_for(gpu, std::nullopt));
    const std::unique_ptr<Backend> cpu = make_cpu_backend(1);
    for (const Check& check : self_test_checks(backend.target())) {
      if (only.empty() || check.name == only) run_check(check, backend, *cpu);
    }
  }
};

TEST_F(SelfTest, PassesOnAT4) { EXPECT_NO_THROW(run(75, 40)); }
TEST_F(SelfTest, PassesOnAnA100) { EXPECT_NO_THROW(run(80, 108)); }
TEST_F(SelfTest, PassesOnAnH100) { EXPECT_NO_THROW(run(90, 132)); }

TEST_F(SelfTest, NoticesAFaultThatOnlyALargeGridHas) {
  settings().runs_block = [](uint3 block, dim3 grid) { return block.y * grid.x + block.x < 100; };
  EXPECT_NO_THROW(run(90, 3, "batch norm"));
  EXPECT_THAT([] { run(90, 132, "batch norm"); },
              ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr("instead of")));
}

}  // namespace
}  // namespace simclr::cuda
