// Tensors of more than 2^31 elements. Only the last image has data, only the last blocks of a large
// grid run, and the results for that image must be those of a batch that holds nothing else.
#include <gtest/gtest.h>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::settings;

// Widens a trial's tensors of one image to batches that end with that image.
class Batch {
 public:
  Batch(Trial& trial, int images) : trial(trial), images_(images) {}

  Shape of(Shape image) const { return {images_, image.h, image.w, image.c}; }

  Tensor input(const Tensor& last) {
    const Tensor all = allocate(last);
    trial.backend().run(Copy{all.bytes().last(last.size_bytes()), last.bytes()});
    return all;
  }
  Tensor input(Shape image) { return input(trial.random_tensor(image)); }
  BnInput norm(Shape image) {
    return {input(image), trial.random_floats(kStatisticsRows * image.c)};
  }
  std::span<uint8_t> byte_input(int64_t count, int bound) {
    return bytes_of(input(as_tensor(trial.input(trial.random_bytes(count, bound)))));
  }

  Tensor output(Shape image) { return collected(trial.output("a tensor", image)); }
  std::span<uint8_t> byte_output(int64_t count) {
    return bytes_of(collected(as_tensor(trial.output<uint8_t>("bytes", count))));
  }

  // Sums over the batch would need every block, so they are not compared.
  GradientSums sums(Shape image) {
    return {norm(image), trial.input(std::vector<double>(2 * image.c))};
  }
  ReluBackward relu_backward(Shape image) {
    return {byte_input(image.elements() / 8, 256), sums(image), sums(image)};
  }

  void collect_outputs() {
    for (const auto& [last, all] : outputs_) {
      trial.backend().run(Copy{last.bytes(), all.bytes().last(last.size_bytes())});
    }
  }

  Trial& trial;

 private:
  static Tensor as_tensor(std::span<uint8_t> bytes) {
    return {bytes.data(), DType::kU8, {1, 1, 1, static_cast<int>(bytes.size())}};
  }
  static std::span<uint8_t> bytes_of(const Tensor& all) {
    return {all.as<uint8_t>(), all.size_bytes()};
  }

  Tensor allocate(const Tensor& last) {
    buffers_.push_back(trial.backend().allocate(images_ * last.size_bytes()));
    return {buffers_.back().get(), last.type, of(last.shape)};
  }
  Tensor collected(const Tensor& last) {
    return outputs_.emplace_back(last, allocate(last)).second;
  }

  int images_;
  std::vector<Buffer> buffers_;
  std::vector<std::pair<Tensor, Tensor>> outputs_;
};

class FarAddress : public ::testing::TestWithParam<DType> {
 protected:
  // So many that no block has to stride over its tensor.
  static constexpr int kEndlessMultiprocessors = 1 << 20;

  void TearDown() override { cuda_on_cpu::reset(); }

  static int images_past_two_to_the_31(Shape image) {
    return static_cast<int>((int64_t{1} << 31) / image.elements()) + 2;
  }

  static void check(int images, int multiprocessors, unsigned last_blocks,
                    const std::function<void(Batch&)>& work, bool on_wgmma = false) {
    cuda_on_cpu::reset();
    settings().order = cuda_on_cpu::Order::kAscending;
    settings().fresh_memory_is_zero = true;
    settings().skipped_kernel = "finish_channel_sums";
    settings().runs_block = [=](uint3 block, dim3 grid) {
      const unsigned blocks = grid.x * grid.y;
      return blocks < 500 || block.y * grid.x + block.x >= blocks - last_blocks;
    };
    settings().multiprocessors = multiprocessors;
    settings().memory_megabytes = 1 << 20;
    settings().built_for_90a = on_wgmma ? 1 : 0;
    CudaBackend tested(describe_gpu(0), target_for(describe_gpu(0), GetParam()));
    const auto run = [&](Trial& trial) {
      Batch batch(trial, &trial.backend() == &tested ? images : 1);
      work(batch);
      batch.collect_outputs();
    };
    EXPECT_NO_THROW(run_check({"far end", run}, tested, *make_cpu_backend(1)));
  }
};

const ConvShape kLayer{{1, 9, 9, 64}, 64, 3, 1};
const ConvShape kStem{{1, 8, 16, kViewChannels}, 64, 3, 1};

ConvShape prepared(Batch& batch, ConvShape shape) {
  shape.input = batch.of(shape.input);
  batch.trial.backend().prepare(ConvForward{shape});
  return shape;
}

TEST_P(FarAddress, ConvolutionsAndInputGradients) {
  for (const ConvShape& one : {kLayer, kStem}) {
    check(images_past_two_to_the_31(one.output()), kEndlessMultiprocessors / 4, 6,
          [&](Batch& batch) {
            const ConvShape shape = prepared(batch, one);
            const Tensor weights = batch.trial.random_tensor(shape.weights());
            Backend& backend = batch.trial.backend();
            backend.run(
                ConvForward{shape, batch.input(one.input), weights, batch.output(one.output())});
            if (one.input.c == kViewChannels) return;
            backend.run(ConvInputGradient{shape, batch.input(one.output()), weights,
                                          batch.input(halved(one.input)),
                                          batch.relu_backward(one.input), batch.output(one.input)});
          });
  }
}

TEST_P(FarAddress, WeightGradients) {
  // Whole splits, so that the last block is the one with the last image.
  const std::pair<ConvShape, int> cases[] = {{{{1, 1, 1, 64}, 64, 1, 1}, 3 << 24},
                                             {kStem, 17 << 14}};
  for (const auto& each : cases) {
    const ConvShape& one = each.first;
    check(each.second, 2048, 4, [&](Batch& batch) {
      batch.trial.backend().run(ConvWeightGradient{
          prepared(batch, one), batch.input(one.input), batch.input(one.output()),
          batch.trial.output<float>("weight gradient", one.weights().elements())});
    });
  }
}

// With zero sums, the dy of every image but the last is zero. So many images put that one in the
// last blocks of every kernel.
TEST_P(FarAddress, StemBackward) {
  const Shape image = kStem.output();
  const Shape pooled = max_pooled(image);
  check(18 << 16, 2048, 4, [&](Batch& batch) {
    Trial& trial = batch.trial;
    const BnInput input{batch.input(image),
                        trial.input(std::vector(kStatisticsRows * image.c, 1.0F))};
    trial.backend().run(
        StemBackward{prepared(batch, kStem),
                     batch.input(kStem.input),
                     {batch.input(pooled), input, trial.input(std::vector<double>(2 * image.c)), 8,
                      1, input.y, trial.random_floats(image.c), trial.random_floats(image.c)},
                     batch.byte_input(pooled.elements(), kNoTap),
                     trial.output<float>("weight gradient", kStem.weights().elements())});
  });
}

TEST_P(FarAddress, PatchKernels) {
  if (GetParam() == DType::kF32) return;
  const auto on_patches = [](Batch& batch, const ConvShape& one) {
    const ConvShape shape = prepared(batch, one);
    ConvChoices choices;
    for (const ConvPass pass : kConvPasses)
      choices[{pass, shape}] = {find_variant(pass, "patch_3x3")};
    if (auto* gpu = dynamic_cast<CudaBackend*>(&batch.trial.backend()))
      gpu->conv_plans().choose(choices);
    return shape;
  };
  check(images_past_two_to_the_31(kLayer.input), kEndlessMultiprocessors, 4, [&](Batch& batch) {
    const ConvShape shape = on_patches(batch, kLayer);
    const Tensor weights = batch.trial.random_tensor(shape.weights());
    const Tensor source = batch.input(kLayer.input);
    batch.trial.backend().run(ConvForward{shape, source, weights, batch.output(kLayer.input)});
    batch.trial.backend().run(ConvInputGradient{shape, source, weights, source,
                                                batch.relu_backward(kLayer.input),
                                                batch.output(kLayer.input)});
  });
  // Whole splits, as above. First x is the large tensor, and then dy.
  for (const ConvShape& one :
       {ConvShape{{1, 8, 8, 64}, 8, 3, 1}, ConvShape{{1, 8, 8, 8}, 64, 3, 1}}) {
    check(129 << 12, 1 << 12, 1, [&](Batch& batch) {
      batch.trial.backend().run(ConvWeightGradient{
          on_patches(batch, one), batch.input(one.input), batch.input(one.output()),
          batch.trial.output<float>("weight gradient", one.weights().elements())});
    });
  }
}

// An item for each block, and whole splits.
TEST_P(FarAddress, WgmmaKernels) {
  if (GetParam() == DType::kF32) return;
  const ConvShape one{{1, 8, 16, 128}, 128, 1, 1};
  const int images = images_past_two_to_the_31(one.input);
  check(
      images, images, 2,
      [&](Batch& batch) {
        Trial& trial = batch.trial;
        const ConvShape shape = prepared(batch, one);
        const Tensor weights = trial.random_tensor(shape.weights());
        const Tensor source = batch.input(one.input);
        trial.backend().run(ConvForward{shape, source, weights, batch.output(one.input)});
        trial.backend().run(ConvInputGradient{shape, source, weights, source,
                                              batch.relu_backward(one.input),
                                              batch.output(one.input)});
      },
      true);
  check(
      129 << 10, 1 << 10, 1,
      [&](Batch& batch) {
        const ConvProblem problem{ConvPass::kWeightGradient, prepared(batch, one)};
        if (auto* gpu = dynamic_cast<CudaBackend*>(&batch.trial.backend()))
          gpu->conv_plans().choose(
              {{problem, {find_variant(problem.pass, "wgmma_256x128"), 1 << 10}}});
        batch.trial.backend().run(ConvWeightGradient{
            problem.shape, batch.input(one.input), batch.input(one.output()),
            batch.trial.output<float>("weight gradient", one.weights().elements())});
      },
      true);
}

// With one token every probability is 1, which the tensor cores' operands hold exactly.
TEST_P(FarAddress, AttentionAndLayerNorm) {
  const Shape view{1, 1, 1, kLargestHeadSize};
  const Shape wide{1, 1, 1, 3 * view.c};
  check(images_past_two_to_the_31(view), kEndlessMultiprocessors, 2, [&](Batch& batch) {
    Trial& trial = batch.trial;
    const auto floats = [&](int count) {
      return batch.input({trial.random_floats(count).data(), DType::kF32, {1, 1, 1, count}});
    };
    const int views = batch.of(view).n;
    const Attention forward{{views, 1, 1, view.c},
                            batch.input(wide),
                            batch.output(view),
                            {floats(1).as<float>(), static_cast<size_t>(views)}};
    trial.run(forward);
    trial.backend().run(AttentionBackward{forward.shape, forward.qkv, forward.out, forward.log_sums,
                                          batch.input(view), batch.output(wide)});
    trial.backend().run(LayerNorm{floats(view.c),
                                  trial.random_floats(view.c),
                                  trial.random_floats(view.c),
                                  1e-5F,
                                  batch.output(view),
                                  {floats(2).as<RowStatistics>(), static_cast<size_t>(views)}});
  });
}

TEST_P(FarAddress, NormsAndPools) {
  const Shape image{1, 4, 4, 64};
  const Shape pooled = max_pooled(image);
  const Shape mean{1, 1, 1, image.c};
  check(images_past_two_to_the_31(pooled), kEndlessMultiprocessors, 8, [&](Batch& batch) {
    Trial& trial = batch.trial;
    Backend& backend = trial.backend();
    backend.run(NormRelu{batch.norm(image), batch.norm(image), batch.output(image),
                         batch.byte_output(image.elements() / 8)});
    backend.run(NormBackward{batch.input(image), batch.norm(image),
                             trial.input(std::vector(2 * image.c, 1.0)), 8, 1, batch.output(image),
                             trial.random_floats(image.c), trial.random_floats(image.c)});
    backend.run(MaxPool{batch.norm(image), batch.output(pooled),
                        batch.byte_output(pooled.elements()), batch.output(pooled),
                        batch.byte_output(pooled.elements() / 8)});
    backend.run(AveragePool{batch.input(image), batch.output(mean)});
    backend.run(
        AveragePoolBackward{batch.input(mean), batch.relu_backward(image), batch.output(image)});
  });
}

TEST_P(FarAddress, LinearLayersAndTokens) {
  const Shape view{1, 4, 1, 64};
  const Shape pooled{1, 1, 1, view.c};
  check(images_past_two_to_the_31(view), kEndlessMultiprocessors, 4, [&](Batch& batch) {
    const Tensor x = batch.input(view);
    const Tensor weights = batch.trial.random_tensor({view.c, 1, 1, view.c});
    batch.trial.run(Linear{x, weights, batch.trial.random_floats(view.c), batch.output(view),
                           batch.output(view)});
    batch.trial.run(LinearInputGradient{x, weights, x, batch.output(view), batch.output(view)});
    batch.trial.run(
        Patchify{batch.input({1, 8, 8, kViewChannels}), kViewChannels, 4, batch.output(view)});
    batch.trial.run(PoolTokens{x, {1, 2}, batch.output(pooled)});
    batch.trial.run(PoolTokensBackward{batch.input(pooled), {1, 2}, batch.output(view)});
  });
}

TEST_P(FarAddress, Views) {
  // Whole views that are enlarged, and views of four tiles that are shrunk.
  for (const auto& sides : {std::pair{48, 64}, {150, 140}}) {
    const Shape image{1, sides.first, sides.first, 3};
    const Shape view{1, sides.second, sides.second, kViewChannels};
    for (const int blur_size : {1, 3}) {
      check(images_past_two_to_the_31(image), kEndlessMultiprocessors, 4, [&](Batch& batch) {
        const int count = batch.of(image).n;
        const AugmentParams aug{.image = count - 1,
                                .height = image.h - 4,
                                .width = image.w - 14,
                                .contrast = 0.5F,
                                .blur_sigma = 1,
                                .jitter = true};
        batch.trial.backend().prepare(
            Augment{.images = {.shape = batch.of(image)}, .views = {.shape = batch.of(view)}});
        batch.trial.backend().run(Augment{
            .images = {batch.byte_input(image.elements(), 256).data(), DType::kU8, batch.of(image)},
            .params = batch.trial.input(std::vector(count, aug)),
            .blur_size = blur_size,
            .views = batch.output(view)});
      });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(In, FarAddress, ::testing::Values(DType::kBF16, DType::kF32),
                         [](const auto& info) {
                           return info.param == DType::kF32 ? "fp32" : "bf16";
                         });

}  // namespace
}  // namespace simclr::cuda
