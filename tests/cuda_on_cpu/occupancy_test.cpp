// The plans' grids against NVIDIA's occupancy calculator. Kernels are launched but do not run.
#include <cuda_occupancy.h>
#include <gtest/gtest.h>

#include "kernels/cuda/cuda_backend.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::LaunchSize;
using cuda_on_cpu::settings;

struct Model {
  const char* name;
  int capability;
  int multiprocessors;
  DType type;
  bool has_wgmma = false;
};

int blocks_that_fit(const LaunchSize& size) {
  constexpr int kRegisters = 64 << 10;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "reading the properties");
  cudaOccDeviceProp device(properties);
  device.warpSize = 32;
  device.maxThreadsPerBlock = 1024;
  device.regsPerBlock = device.regsPerMultiprocessor = kRegisters;
  device.sharedMemPerBlock = cuda_on_cpu::kSharedBytesWithoutAsking;
  device.sharedMemPerBlockOptin = cuda_on_cpu::multiprocessor_limits().shared_bytes_of_a_block();
  // The most registers that the launch bounds allow; they are handed out eight at a time.
  cudaFuncAttributes attributes{};
  attributes.numRegs =
      std::min(255, kRegisters / (size.threads * std::max(1, size.least_resident_blocks)) / 8 * 8);
  attributes.maxThreadsPerBlock = size.threads;
  attributes.maxDynamicSharedSizeBytes = size.shared_bytes;
  const cudaOccFuncAttributes kernel(attributes);
  const cudaOccDeviceState state;
  cudaOccResult result{};
  EXPECT_EQ(cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, size.threads,
                                                    size.shared_bytes),
            CUDA_OCC_SUCCESS);
  return result.activeBlocksPerMultiprocessor;
}

class Occupancy : public ::testing::TestWithParam<Model> {
 protected:
  void TearDown() override { cuda_on_cpu::reset(); }

  template <class Operation>
  static LaunchSize size_of(const std::string& kernel, const Operation& operation,
                            DType type = GetParam().type, const ConvChoices& choices = {}) {
    settings().capability = GetParam().capability;
    settings().multiprocessors = GetParam().multiprocessors;
    settings().built_for_90a = GetParam().has_wgmma && kernel.starts_with("wgmma") ? 1 : 0;
    settings().skipped_kernel = "kernel";
    settings().fresh_memory_is_zero = true;
    cuda_on_cpu::record().sizes.clear();
    CudaBackend backend(describe_gpu(0), target_for(describe_gpu(0), type));
    backend.conv_plans().choose(choices);
    backend.run(operation);
    for (const auto& [name, size] : cuda_on_cpu::record().sizes) {
      if (name.starts_with(kernel)) return size;
    }
    throw std::logic_error(kernel + " was not launched");
  }

  // Of one tile of output with a very long sum. A block more would wait for a second wave.
  static void expect_one_full_wave(const LaunchSize& size) {
    EXPECT_EQ(size.blocks, GetParam().multiprocessors * blocks_that_fit(size))
        << "with " << size.shared_bytes << " bytes of shared memory";
  }
};

TEST_P(Occupancy, OfTheLoss) {
  const LossShape shape{1 << 20, 128, 0, 64};
  expect_one_full_wave(size_of("loss_forward", ContrastiveForward{shape}));
  expect_one_full_wave(size_of("loss_backward", ContrastiveBackward{shape}));
}

TEST_P(Occupancy, OfTheStem) {
  for (const int size : {3, 7}) {
    const ConvShape shape{{2048, 96, 96, kViewChannels}, 64, size, size == 7 ? 2 : 1};
    expect_one_full_wave(size_of("conv_stem_forward", ConvForward{shape}));
    expect_one_full_wave(size_of("conv_stem_weight_gradient", ConvWeightGradient{shape}));
    expect_one_full_wave(size_of("conv_stem_weight_gradient", StemBackward{shape}));
  }
}

TEST_P(Occupancy, OfWeightGradients) {
  const auto gradient = [](int channels, int filters) {
    return ConvWeightGradient{{{2048, 24, 24, channels}, filters, 1, 1}};
  };
  for (const auto& [channels, filters] : {std::pair{128, 128}, {64, 128}, {128, 64}}) {
    expect_one_full_wave(size_of("conv_weight_gradient", gradient(channels, filters)));
  }
  expect_one_full_wave(size_of("conv_plain_weight_gradient", gradient(32, 32), DType::kF32));
}

TEST_P(Occupancy, OfTheWgmmaKernels) {
  if (!GetParam().has_wgmma) return;
  expect_one_full_wave(size_of("wgmma_gather", ConvForward{{{2048, 24, 24, 128}, 256, 3, 1}}));
  expect_one_full_wave(size_of("wgmma_gather", ConvForward{{{2048, 1, 1, 256}, 10000}}));
  const ConvProblem problem{ConvPass::kWeightGradient, {{2048, 24, 24, 128}, 64, 1, 1}};
  for (const char* id : {"wgmma_256x128", "wgmma_128x256"}) {
    expect_one_full_wave(size_of("wgmma_weight", ConvWeightGradient{problem.shape}, GetParam().type,
                                 {{problem, {find_variant(problem.pass, id)}}}));
  }
}

TEST_P(Occupancy, OfThePersistent1x1Kernel) {
  if (GetParam().capability < 80) return;
  for (const int channels : {64, 128, 256}) {
    const ConvProblem problem{ConvPass::kForward, {{2048, 24, 24, channels}, 64, 1, 1}};
    expect_one_full_wave(size_of("conv_pointwise", ConvForward{problem.shape}, GetParam().type,
                                 {{problem, {find_variant(problem.pass, "persistent_1x1")}}}));
  }
}

TEST_P(Occupancy, OfThePatchKernels) {
  if (GetParam().capability < 80) return;
  const ConvShape shape{{2048, 24, 24, 64}, 64, 3, 1};
  ConvChoices choices;
  for (const ConvPass pass : kConvPasses)
    choices[{pass, shape}] = {find_variant(pass, "patch_3x3")};
  for (const Op& op :
       {Op{ConvForward{shape}}, Op{ConvInputGradient{shape}}, Op{ConvWeightGradient{shape}}}) {
    const LaunchSize size = size_of("conv_patch", op, GetParam().type, choices);
    expect_one_full_wave(size);
    EXPECT_EQ(blocks_that_fit(size), size.least_resident_blocks);
  }
}

TEST_P(Occupancy, LeavesNoBlockOfAConvolutionAloneOnItsMultiprocessor) {
  for (const int channels : {8, 64, 128}) {
    const ConvShape shape{{2048, 24, 24, channels}, channels, 3, 1};
    EXPECT_GE(blocks_that_fit(size_of("conv_gather", ConvForward{shape})), 2) << channels;
    EXPECT_GE(blocks_that_fit(size_of("conv_gather", ConvInputGradient{shape})), 2) << channels;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Occupancy,
                         ::testing::Values(Model{"T4", 75, 40, DType::kF16},
                                           Model{"A100", 80, 108, DType::kBF16},
                                           Model{"L40S", 89, 142, DType::kBF16},
                                           Model{"H100", 90, 132, DType::kBF16, true},
                                           Model{"H100_fp16", 90, 132, DType::kF16, true}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace simclr::cuda
