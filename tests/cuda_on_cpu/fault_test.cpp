// The emulator is worth what it catches. Each test here breaks the real kernels or host code in one
// way, and expects a failure where the unbroken code has none. The self-test is the workload.
#include <gmock/gmock.h>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test.h"
#include "kernels/dry_run_backend.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::record;
using cuda_on_cpu::settings;
using ::testing::HasSubstr;

class Fault : public ::testing::Test {
 protected:
  // Three multiprocessors give some sum enough splits for two warps.
  void reset() const {
    cuda_on_cpu::reset();
    settings().multiprocessors = 3;
    settings().capability = capability_;
  }

  // The self-test on each instruction set and type, and the checks of the one variant that only a
  // tuning table selects.
  void for_each_check(const std::function<void(const Check&, DType)>& visit) {
    for (const auto& [capability, type] :
         {std::pair{90, DType::kBF16}, {90, DType::kF16}, {75, DType::kF16}, {90, DType::kF32}}) {
      capability_ = capability;
      reset();
      for (const Check& check : checks(type)) visit(check, type);
      const Target target = target_for(describe_gpu(0), type);
      for (const ConvVariant& variant : conv_variants()) {
        if (variant.id != "persistent_1x1") continue;
        for (const Check& check : variant_checks(variant, target)) visit(check, type);
      }
    }
  }

  void SetUp() override { reset(); }
  void TearDown() override { cuda_on_cpu::reset(); }

  static CudaBackend open(DType type = DType::kBF16) {
    const Gpu gpu = describe_gpu(0);
    return {gpu, target_for(gpu, type)};
  }

  // Empty if the check passes. Planted faults end with it.
  std::string failure_of(const Check& check, DType type = DType::kBF16) const {
    std::string failure;
    try {
      CudaBackend tested = open(type);
      run_check(check, tested, *make_cpu_backend(1));
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    reset();
    return failure;
  }

  static std::vector<Check> checks(DType type = DType::kBF16) {
    return self_test_checks(target_for(describe_gpu(0), type));
  }

  static Check check_named(const std::string& name) {
    for (const Check& check : checks()) {
      if (check.name == name) return check;
    }
    throw std::logic_error("no check is called " + name);
  }

 private:
  int capability_ = 90;
};

TEST_F(Fault, EveryBarrierIsMissedWhenDropped) {
  std::map<std::string, bool> was_missed;
  for_each_check([&](const Check& check, DType type) {
    if (type == DType::kF32) return;
    record().barriers.clear();
    ASSERT_EQ(failure_of(check, type), "");
    for (const std::string& barrier : std::set(record().barriers)) {
      if (was_missed[barrier]) continue;
      settings().dropped_barrier = barrier;
      was_missed[barrier] = failure_of(check, type).find("race") != std::string::npos;
    }
  });
  EXPECT_GE(was_missed.size(), 20);
  EXPECT_THAT(was_missed, ::testing::Each(::testing::Pair(::testing::_, true)));
}

TEST_F(Fault, DroppedWaitForCopies) {
  for (const char* name : {"wide convolution", "loss"}) {
    settings().drops_copy_waits = true;
    EXPECT_THAT(failure_of(check_named(name)), HasSubstr("during an asynchronous copy"));
  }
}

class WgmmaFault : public Fault {
 protected:
  // Each variant on a convolution with more steps than stages, which fills its tiles in part.
  void expect_each_variant_to_fail(const std::function<void()>& plant,
                                   const ::testing::Matcher<std::string>& message) {
    int variants = 0;
    for (const ConvVariant& variant : conv_variants()) {
      if (!variant.id.starts_with("wgmma")) continue;
      const auto checks = variant_checks(variant, target_for(describe_gpu(0), DType::kBF16));
      const Check& check = *std::ranges::find_if(
          checks, [](const Check& one) { return one.name.starts_with("wide"); });
      plant();
      EXPECT_THAT(failure_of(check), message) << check.name;
      ++variants;
    }
    EXPECT_GT(variants, 0);
  }
};

TEST_F(WgmmaFault, DroppedFences) {
  expect_each_variant_to_fail([] { settings().drops_proxy_fences = true; },
                              HasSubstr("no proxy fence"));
  expect_each_variant_to_fail([] { settings().drops_wgmma_fences = true; },
                              HasSubstr("no wgmma.fence"));
}

TEST_F(WgmmaFault, DroppedWaits) {
  expect_each_variant_to_fail([] { settings().dropped_wgmma_wait = 0; },
                              HasSubstr("wgmma in flight"));
  // Where TMA refills the stage that was released too early, its copy is the first to be caught.
  expect_each_variant_to_fail(
      [] { settings().dropped_wgmma_wait = 1; },
      ::testing::AnyOf(HasSubstr("wgmma in flight"), HasSubstr("race: a TMA copy after a read")));
}

// Each stage's two mbarriers, and in the gather kernel then each consumer's turn.
TEST_F(WgmmaFault, DroppedWaitsOnEachMbarrier) {
  for (const auto& [pass, mbarriers] :
       {std::pair{ConvPass::kForward, 14}, {ConvPass::kWeightGradient, 8}}) {
    const Check check{
        "convolution", [pass = pass](Trial& trial) {
          const ConvShape shape = pass == ConvPass::kForward
                                      ? ConvShape{{9 * 128, 1, 1, 7 * 64}, 64}
                                      : ConvShape{{27 * 64, 1, 1, 72}, 72};
          const Tensor x = trial.random_tensor(shape.input);
          if (pass == ConvPass::kForward) {
            return trial.run(ConvForward{shape, x, trial.random_tensor(shape.weights()),
                                         trial.output("y", shape.output())});
          }
          trial.backend().prepare(ConvForward{shape});
          trial.backend().run(
              ConvWeightGradient{shape, x, trial.random_tensor(shape.output()),
                                 trial.output<float>("gradient", shape.weights().elements())});
        }};
    ASSERT_EQ(failure_of(check), "");
    for (int mbarrier = 0; mbarrier < mbarriers; ++mbarrier) {
      settings().dropped_mbarrier = mbarrier;
      EXPECT_NE(failure_of(check), "") << pass_name(pass) << ", mbarrier " << mbarrier;
    }
  }
}

TEST_F(WgmmaFault, WrongDescriptors) {
  // The start by one chunk, the stride offset, and another swizzle.
  for (const uint64_t bits : {uint64_t{1}, uint64_t{0x60} << 32, uint64_t{3} << 62}) {
    expect_each_variant_to_fail([=] { settings().flipped_descriptor_bits = bits; },
                                HasSubstr("self-test"));
  }
}

TEST_F(Fault, OverrunOfSharedMemory) {
  for (const char* name : {"wide convolution", "7x7 stem convolution", "augmentation", "loss"}) {
    settings().missing_shared_bytes = 16;
    EXPECT_THAT(failure_of(check_named(name)), HasSubstr("overrun")) << name;
  }
}

TEST_F(Fault, OverrunOfGlobalMemory) {
  const auto convolve_into = [](int rows) {
    return Check{
        "convolution", [rows](Trial& trial) {
          const ConvShape shape{{9, 1, 1, 16}, 8, 1, 1};
          const bool is_gpu = trial.backend().activation_type() != DType::kF32;
          trial.backend().prepare(ConvForward{shape});
          trial.backend().run(ConvForward{shape, trial.random_tensor(shape.input),
                                          trial.random_tensor(shape.weights()),
                                          trial.output("y", {is_gpu ? rows : 9, 1, 1, 8})});
        }};
  };
  EXPECT_EQ(failure_of(convolve_into(9)), "");
#ifdef __SANITIZE_ADDRESS__
  EXPECT_DEATH(failure_of(convolve_into(8)), "AddressSanitizer");
#else
  EXPECT_THAT(failure_of(convolve_into(8)), HasSubstr("overrun of a device allocation"));
#endif
}

TEST_F(Fault, DroppedWaitForAnUpload) {
  const auto byte_that_arrives = [] {
    CudaBackend backend = open();
    const Buffer pinned = backend.allocate_pinned(1);
    const Buffer device = backend.allocate(1);
    *pinned = std::byte{7};
    backend.start_upload({device.get(), 1}, {pinned.get(), 1});
    std::byte arrived{};
    backend.download({&arrived, 1}, {device.get(), 1});
    return arrived;
  };
  EXPECT_EQ(byte_that_arrives(), std::byte{7});
  settings().dropped_event_wait = "0<1";
  EXPECT_NE(byte_that_arrives(), std::byte{7});
}

TEST_F(Fault, HostReadsADownloadBeforeItsEvent) {
  CudaBackend backend = open();
  const Buffer pinned = backend.allocate_pinned(1);
  const Buffer device = backend.allocate(1);
  *pinned = std::byte{7};
  backend.run(Zero{{device.get(), 1}});
  backend.start_download({pinned.get(), 1}, {device.get(), 1});
  const auto arrived = backend.make_event();
  arrived->record();
  EXPECT_EQ(*pinned, std::byte{0xFF}) << "the target of a download in flight is poisoned";
  while (!arrived->done()) continue;
  EXPECT_EQ(*pinned, std::byte{0});
}

TEST_F(Fault, HostTouchesDeviceMemory) {
  CudaBackend backend = open();
  const Buffer device = backend.allocate(1);
  backend.run(Zero{{device.get(), 1}});
  backend.wait_for_queue();
  EXPECT_DEATH(*static_cast<volatile std::byte*>(device.get()) = std::byte{1}, "");
}

TEST_F(Fault, AmpereKernelsOnATuringGpu) {
  settings().capability = 75;
  CudaBackend backend(describe_gpu(0), {DType::kBF16, 80, 2, describe_gpu(0).limits});
  EXPECT_THAT([&] { run_check(check_named("wide convolution"), backend, *make_cpu_backend(1)); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("needs sm_80")));
}

TEST_F(Fault, SelfTestRunsEveryOperation) {
  std::set<size_t> seen;
  DryRunBackend backend(DType::kF32, [&](const Op& op) { seen.insert(op.index()); });
  Trial trial(backend);
  for (const Check& check : checks()) check.run(trial);
  for (size_t index = 0; index < std::variant_size_v<Op>; ++index) {
    EXPECT_TRUE(seen.contains(index)) << "self_test.cpp lacks entry " << index << " of Op";
  }
}

TEST_F(Fault, SelfTestHasAShapeForEveryVariant) {
  for (const ConvVariant& variant : conv_variants()) {
    const auto checks_in = [&](DType type) {
      return variant_checks(variant, target_for(describe_gpu(0), type)).size();
    };
    EXPECT_GT(checks_in(DType::kBF16) + checks_in(DType::kF32), 0)
        << pass_name(variant.pass) << " " << variant.id;
  }
}

// What a kernel that is wrong on some GPU would look like to the self-test, at its quietest.
TEST_F(Fault, SelfTestNoticesEachKernelThatDoesNothing) {
  std::set<std::string> noticed;
  for_each_check([&](const Check& check, DType type) {
    const auto before = record().launches;
    ASSERT_EQ(failure_of(check, type), "");
    for (const auto& [kernel, launches] : std::map(record().launches)) {
      if (launches == before.at(kernel) || noticed.contains(kernel)) continue;
      settings().skipped_kernel = kernel;
      if (!failure_of(check, type).empty()) noticed.insert(kernel);
    }
  });
  for (const auto& [kernel, launches] : record().launches) {
    EXPECT_TRUE(noticed.contains(kernel) || kernel.find("test_kernel") != std::string::npos)
        << kernel;
  }
}

}  // namespace
}  // namespace simclr::cuda
