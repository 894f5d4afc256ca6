// The back end's own code for launches and graphs, against what CUDA would refuse.
#include "kernels/cuda/launch.cuh"

#include <gmock/gmock.h>

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/graph.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::record;
using cuda_on_cpu::settings;
using ::testing::HasSubstr;
using ::testing::Optional;

__global__ void unbounded_test_kernel() {}

template <int kThreads>
__global__ void __launch_bounds__(kThreads, 3) bounded_test_kernel() {}

class Launches : public ::testing::Test {
 protected:
  void TearDown() override { cuda_on_cpu::reset(); }

  template <auto kKernel = unbounded_test_kernel>
  cudaError_t answer_to(const Launch& size) {
    return try_launch<kKernel>(stream_.get(), size);
  }

  OwnedStream stream_ = create_stream();
};

TEST_F(Launches, StayWithinEachArchitecturesLimits) {
  for (const auto& [capability, kibibytes] : {std::pair{75, 64}, {80, 163}, {86, 99}, {90, 227}}) {
    settings().capability = capability;
    EXPECT_EQ(answer_to({1, 32, kibibytes * 1024}), cudaSuccess);
    EXPECT_EQ(answer_to({1, 32, kibibytes * 1024 + 1}), cudaErrorInvalidValue);
  }
  EXPECT_EQ(answer_to({0, 32}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(answer_to({{1, 65536}, 32}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(answer_to({1, 1024}), cudaSuccess);
  EXPECT_EQ(answer_to({1, 1056}), cudaErrorInvalidConfiguration);
}

TEST_F(Launches, StayWithinTheKernelsLaunchBounds) {
  EXPECT_EQ(answer_to<bounded_test_kernel<128>>({1, 128}), cudaSuccess);
  EXPECT_EQ(answer_to<bounded_test_kernel<128>>({1, 160}), cudaErrorLaunchOutOfResources);
  EXPECT_EQ(answer_to<bounded_test_kernel<160>>({1, 160}), cudaSuccess);
  EXPECT_EQ(record().sizes.at("bounded_test_kernel<160>").least_resident_blocks, 3);
}

TEST_F(Launches, HaveToAskForSharedMemoryAbove48Kb) {
  settings().drops_shared_memory_opt_in = true;
  EXPECT_EQ(answer_to({1, 32, 48 * 1024}), cudaSuccess);
  EXPECT_EQ(answer_to({1, 32, 48 * 1024 + 1}), cudaErrorInvalidValue);
  settings().drops_shared_memory_opt_in = false;
  EXPECT_EQ(answer_to({1, 32, 48 * 1024 + 1}), cudaSuccess);
}

TEST_F(Launches, AreNotCapturedInTheGlobalMode) {
  const auto capture = [&](cudaStreamCaptureMode mode) {
    EXPECT_EQ(cudaStreamBeginCapture(stream_.get(), mode), cudaSuccess);
    EXPECT_EQ(answer_to({1, 32}), cudaSuccess);
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_.get(), &graph);
    cudaGraphDestroy(graph);
    return status;
  };
  EXPECT_EQ(capture(cudaStreamCaptureModeThreadLocal), cudaSuccess);
  EXPECT_EQ(capture(cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Launches, AreNotCapturedThroughABlockingStream) {
  const OwnedEvent event = create_event();
  const auto capture_through = [&](cudaStream_t side) {
    Graph graph(stream_.get(), [&] {
      run_after(side, stream_.get(), event.get());
      run_after(stream_.get(), side, event.get());
    });
    graph.run();
    graph.run();
  };
  EXPECT_NO_THROW(capture_through(create_stream().get()));
  cudaStream_t blocking = nullptr;
  ASSERT_EQ(cudaStreamCreateWithPriority(&blocking, cudaStreamDefault, 0), cudaSuccess);
  EXPECT_THAT([&] { capture_through(OwnedStream(blocking).get()); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("capturing the step")));
}

TEST_F(Launches, OfABuildForAnotherArchitectureAreRefusedBeforehand) {
  const auto why = [](int capability, int built_for, bool with_ptx, std::optional<DType> type) {
    settings().capability = capability;
    settings().built_for = built_for;
    settings().built_with_ptx = with_ptx ? 1 : 0;
    return why_unfit(describe_gpu(0), type);
  };
  for (const int gpu : {80, 86, 90}) {
    const auto says_to_rebuild =
        Optional(HasSubstr("rebuild with -DCMAKE_CUDA_ARCHITECTURES=" + std::to_string(gpu)));
    EXPECT_THAT(why(gpu, 75, true, std::nullopt), says_to_rebuild);
    EXPECT_THAT(why(gpu, 75, true, DType::kBF16), says_to_rebuild);
    EXPECT_THAT(why(gpu, 75, true, DType::kF32), says_to_rebuild);  // for its loss
    EXPECT_EQ(why(gpu, 75, true, DType::kF16), std::nullopt);
    EXPECT_THAT(why(gpu, 75, false, DType::kF16), says_to_rebuild);
    EXPECT_THAT(why(gpu, 100, true, std::nullopt), says_to_rebuild);
    EXPECT_EQ(why(gpu, 80, true, std::nullopt), std::nullopt);
  }
  EXPECT_EQ(why(86, 80, false, std::nullopt), std::nullopt);
  EXPECT_EQ(why(75, 75, false, DType::kF32), std::nullopt);
}

TEST_F(Launches, OnWgmmaAreOfferedOnlyWithCodeForSm90a) {
  const auto is_offered = [](int capability, int built_for, bool for_90a) {
    settings().capability = capability;
    settings().built_for = built_for;
    settings().built_for_90a = for_90a ? 1 : 0;
    EXPECT_EQ(why_unfit(describe_gpu(0), std::nullopt), std::nullopt);
    const Target target = target_for(describe_gpu(0), std::nullopt);
    return find_variant(ConvPass::kForward, "wgmma_128x128")
        ->supports(target, {{8, 4, 4, 64}, 128, 3, 1});
  };
  EXPECT_TRUE(is_offered(90, 90, true));
  EXPECT_FALSE(is_offered(90, 90, false));
  EXPECT_FALSE(is_offered(90, 80, true));
  EXPECT_FALSE(is_offered(80, 80, true));
  EXPECT_FALSE(is_offered(100, 80, true));
  EXPECT_FALSE(is_offered(100, 90, false));
}

}  // namespace
}  // namespace simclr::cuda
