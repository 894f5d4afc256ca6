// What a whole training step costs on an emulated GPU: its bytes against the dry run's count, and
// its kernel launches.
#include <gtest/gtest.h>

#include "app/train/trainer.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/dry_run_backend.h"
#include "tests/cuda_on_cpu/block_races.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr {
namespace {

using cuda_on_cpu::settings;

struct Tally {
  double counted_bytes = 0;  // by the operations' own costs, which --dry-run adds up
  double touched_bytes = 0;
  double scratch_bytes = 0;  // that the operations asked for
  int64_t launches = 0;
};

int64_t launches_so_far() {
  int64_t count = 0;
  for (const auto& [kernel, launches] : cuda_on_cpu::record().launches) count += launches;
  return count;
}

class Traffic : public ::testing::Test {
 protected:
  void TearDown() override { cuda_on_cpu::reset(); }

  // One step of a ResNet-50 in bf16, by operation and as "step".
  static std::map<std::string, Tally> run_step(int width, int size, int batch_size, Switch fuse) {
    TrainConfig config{.architecture = {.width = width, .stem = Stem::kImageNet},
                       .batch_size = batch_size};
    config.architecture.set_name("resnet50");
    config.architecture.head.hidden = config.architecture.features();
    config.format.size = size;
    const cuda::Gpu device = cuda::describe_gpu(0);
    cuda::CudaBackend gpu(device, cuda::target_for(device, DType::kBF16));
    Model model(gpu, config);
    Memory memory(gpu);
    const std::unique_ptr<Objective> objective = config.make_objective();
    const Step step(memory, model, *objective, config, BatchSplit(config, {}), {.fuse_bn = fuse});

    const auto uploaded = [&]<class T>(const std::vector<T>& values) {
      const std::span<T> span = memory.array<T>(Use::kInput, std::ssize(values));
      gpu.upload(std::as_writable_bytes(span), std::as_bytes(std::span(values)));
      return span;
    };
    std::vector<AugmentParams> params(2 * batch_size,
                                      {.height = size, .width = size, .jitter = true});
    for (int view = 0; view < 2 * batch_size; ++view) params[view].image = view / 2;
    const Batch batch{memory.tensor(Use::kInput, {batch_size, size, size, 3}, DType::kU8),
                      {uploaded(params)}};
    const StepScalars* scalars = uploaded(std::vector{config.scalars(*objective, 0, 1)}).data();
    if (!settings().runs_block) {
      model.upload({.weights = model.store.initial_weights(0)});
      std::vector<uint8_t> pixels(batch.images.size_bytes());
      for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = i * i / 1000;
      gpu.upload(batch.images.bytes(), std::as_bytes(std::span(pixels)));
    }
    gpu.wait_for_queue();

    std::map<std::string, Tally> tallies;
    DryRunBackend meter(DType::kBF16, [&](const Op& op) {
      const int64_t bytes = cuda_on_cpu::block_races.touched_bytes();
      const int64_t launches = launches_so_far();
      // A new back end has no scratch memory, and allocates what this one operation needs.
      cuda::CudaBackend fresh(device, gpu.target());
      const int64_t free_bytes = cuda::free_device_bytes();
      fresh.run(op);
      fresh.wait_for_queue();
      for (Tally* tally : {&tallies[op_name(op)], &tallies["step"]}) {
        tally->counted_bytes += op_cost(op).bytes;
        tally->touched_bytes +=
            static_cast<double>(cuda_on_cpu::block_races.touched_bytes() - bytes);
        tally->scratch_bytes += static_cast<double>(free_bytes - cuda::free_device_bytes());
        tally->launches += launches_so_far() - launches;
      }
    });
    LocalCollectives alone;
    step.run(meter, alone, batch, scalars, Step::Extent::kWhole);
    return tallies;
  }
};

// The count leaves out per-channel constants, and the partial sums that one launch hands to the
// next.
TEST_F(Traffic, DryRunCountsTheBytesThatKernelsTouch) {
  settings().multiprocessors = 1;
  settings().built_for_90a = 0;
  const std::map<std::string, Tally> tallies = run_step(8, 64, 6, Switch::kOn);
  const Tally& step = tallies.at("step");
  EXPECT_NEAR(step.touched_bytes / step.counted_bytes, 1, 0.05);
  for (const auto& [name, tally] : tallies) {
    EXPECT_NEAR(tally.touched_bytes, tally.counted_bytes,
                0.1 * tally.counted_bytes + 0.005 * step.counted_bytes)
        << name;
  }
}

// Hopper's kernels also pass their weights through scratch memory, which shows at this size.
TEST_F(Traffic, OnHopperExceedsTheCountOnlyByScratchMemory) {
  settings().multiprocessors = 1;
  const Tally step = run_step(8, 64, 6, Switch::kOn).at("step");
  EXPECT_GE(step.touched_bytes, step.counted_bytes);
  EXPECT_LE(step.touched_bytes, step.counted_bytes + 2 * step.scratch_bytes);
}

// ResNet-50 at 96 px and batch size 1,024 on an H100. No block runs.
TEST_F(Traffic, OfTheReferenceJob) {
  settings().multiprocessors = 132;
  settings().order = cuda_on_cpu::Order::kAscending;
  settings().fresh_memory_is_zero = true;
  settings().runs_block = [](uint3, dim3) { return false; };
  const Tally fused = run_step(64, 96, 1024, Switch::kOn).at("step");
  const Tally plain = run_step(64, 96, 1024, Switch::kOff).at("step");
  // The bound holds even with the scratch memory, which is written and read once.
  EXPECT_GT(fused.scratch_bytes, 0);
  EXPECT_LE(fused.counted_bytes + 2 * fused.scratch_bytes, 80e9);
  for (const Tally& tally : {fused, plain}) {
    std::cout << tally.counted_bytes / 1e9 << " GB counted, " << 2 * tally.scratch_bytes / 1e9
              << " GB through scratch memory, " << tally.launches << " launches\n";
  }
  // Each of Hopper's products takes one more launch, which packs its weights.
  EXPECT_LE(fused.launches, 587);
  EXPECT_LE(plain.launches, 543);
  settings().built_for_90a = 0;
  EXPECT_LE(run_step(64, 96, 1024, Switch::kOn).at("step").launches, 488);
}

}  // namespace
}  // namespace simclr
