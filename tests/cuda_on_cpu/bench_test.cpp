// The tuner's check of a variant, which must pass every right result and miss no wrong one.
#include "kernels/cuda/conv/bench.h"

#include <gmock/gmock.h>

#include "kernels/cpu/backend.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::settings;
using ::testing::HasSubstr;
using ::testing::Optional;

// Two periods of seven images, and a rest.
constexpr ConvShape kShape{{17, 7, 6, 8}, 16, 3, 1};

class Bench : public ::testing::Test {
 protected:
  void TearDown() override { cuda_on_cpu::reset(); }

  ConvBench bench(const ConvWorkload& workload) {
    return {gpu_, *cpu_, workload, 1024, [] {}};
  }
  std::vector<ConvChoice> candidates(ConvPass pass) {
    return candidates_for(gpu_.target(), {pass, kShape});
  }

  CudaBackend gpu_{describe_gpu(0), target_for(describe_gpu(0), DType::kBF16)};
  std::unique_ptr<Backend> cpu_ = make_cpu_backend(1);
};

TEST_F(Bench, PassesEveryCandidateWithEveryEpilogue) {
  using enum ConvPass;
  for (const ConvWorkload& workload :
       {ConvWorkload{{kForward, kShape}, true},
        {{kForward, kShape}, false, true},
        {.problem = {kInputGradient, kShape}},
        {.problem = {kInputGradient, kShape}, .has_skip = true, .norms = 1},
        {.problem = {kInputGradient, kShape}, .has_skip = true, .skip_is_halved = true, .norms = 2},
        {{kWeightGradient, kShape}}}) {
    ConvBench tested = bench(workload);
    for (const ConvChoice& choice : candidates(workload.problem.pass))
      EXPECT_EQ(tested.first_error(choice), std::nullopt) << choice.variant->id;
  }
}

TEST_F(Bench, PassesEveryCandidateOfALinearLayerAndNoticesOneThatDoesNothing) {
  using enum ConvPass;
  // A period of 257 rows, and a rest.
  constexpr ConvShape kLayer = linear_shape({9, 30, 1, 16}, 24);
  for (const ConvWorkload& workload :
       {ConvWorkload{.problem = {kLinear, kLayer}, .has_y = true, .has_gelu = true},
        {.problem = {kLinear, kLayer}, .has_residual = true},
        {.problem = {kLinearInputGradient, kLayer}},
        {.problem = {kLinearInputGradient, kLayer}, .has_gelu = true}}) {
    ConvBench tested = bench(workload);
    const std::vector<ConvChoice> all = candidates_for(gpu_.target(), workload.problem);
    EXPECT_GE(all.size(), 2);
    for (const ConvChoice& choice : all)
      EXPECT_EQ(tested.first_error(choice), std::nullopt) << choice.variant->id;
    settings().skipped_kernel = "linear_";
    EXPECT_THAT(tested.first_error(all[0]), Optional(HasSubstr("instead of")));
    settings().skipped_kernel = "";
  }
}

TEST_F(Bench, OffersEveryVariantAndTheDefaultFirst) {
  for (const ConvPass pass : kConvPasses) {
    const std::vector<ConvChoice> all = candidates(pass);
    EXPECT_EQ(all[0].variant, &default_variant(gpu_.target(), {pass, kShape}));
    EXPECT_EQ(all[0].splits, gpu_.conv_plans().at({pass, kShape}).splits);
    for (const ConvVariant& variant : conv_variants()) {
      const auto count = std::ranges::count(all, &variant, &ConvChoice::variant);
      EXPECT_EQ(count > 0, variant.takes(gpu_.target(), {pass, kShape})) << variant.id;
      EXPECT_TRUE(count != 1 || pass != ConvPass::kWeightGradient) << "only one split count";
    }
  }
}

// Each fault follows a good run, whose results must not cover for it.
TEST_F(Bench, NoticesALastBlockThatDoesNothing) {
  for (const ConvPass pass : kConvPasses) {
    ConvBench tested = bench({{pass, kShape}});
    const ConvChoice choice = candidates(pass)[0];
    ASSERT_EQ(tested.first_error(choice), std::nullopt);
    bool is_first_kernel = true;
    settings().runs_block = [&](uint3 block, dim3 grid) {
      const bool is_last = block.x + 1 == grid.x && block.y + 1 == grid.y;
      return !is_last || !std::exchange(is_first_kernel, false);
    };
    EXPECT_THAT(tested.first_error(choice), Optional(HasSubstr("instead of"))) << pass_name(pass);
    settings().runs_block = nullptr;
  }
}

}  // namespace
}  // namespace simclr::cuda
