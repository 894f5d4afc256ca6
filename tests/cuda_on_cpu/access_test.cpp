// Races between blocks, and misaligned addresses. The faults are planted in real kernels, through
// the buffers that they are given.
#include <gmock/gmock.h>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/trial.h"
#include "tests/cuda_on_cpu/block_races.h"
#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/machine.h"

namespace simclr::cuda {
namespace {

using cuda_on_cpu::Access;
using cuda_on_cpu::Order;
using ::testing::HasSubstr;

class DeviceMemory : public ::testing::TestWithParam<Order> {
 protected:
  void TearDown() override { cuda_on_cpu::reset(); }

  // Empty if the work has none.
  static std::string fault_of(const std::function<void(Trial&, Backend&)>& work,
                              DType type = DType::kBF16) {
    cuda_on_cpu::reset();
    cuda_on_cpu::settings().order = GetParam();
    if (type == DType::kF16) cuda_on_cpu::settings().capability = 75;
    CudaBackend backend(describe_gpu(0), target_for(describe_gpu(0), type));
    Trial trial(backend);
    work(trial, backend);
    try {
      backend.wait_for_queue();
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "";
  }
};

TEST_P(DeviceMemory, BlocksRaceOnlyOnAByteThatOneOfThemWrites) {
  struct Touch {
    Access access;
    size_t first;
    size_t bytes;
  };
  // Of two blocks, in each of two launches.
  const auto fault_of_blocks = [](Touch one, Touch other) {
    return fault_of([&](Trial& trial, Backend& /*backend*/) {
      const std::span<uint8_t> memory = trial.input(std::vector<uint8_t>(128));
      const auto kernel = [&] {
        const Touch own = blockIdx.x == 0 ? one : other;
        cuda_on_cpu::block_races.note(own.access, &memory[own.first], own.bytes);
      };
      cuda_on_cpu::run_kernel({"a test", 2, 32, 0, kernel});
      std::swap(one, other);
      cuda_on_cpu::run_kernel({"a test", 2, 32, 0, kernel});
    });
  };
  const Touch write{Access::kWrite, 24, 45};
  EXPECT_EQ(fault_of_blocks({Access::kRead, 0, 16}, {Access::kRead, 0, 16}), "");
  for (const Access access : {Access::kRead, Access::kWrite}) {
    EXPECT_EQ(fault_of_blocks(write, {access, 23, 1}), "");
    EXPECT_EQ(fault_of_blocks(write, {access, 69, 1}), "");
    for (const size_t byte : {24, 32, 68}) {
      EXPECT_THAT(fault_of_blocks(write, {access, byte, 1}), HasSubstr("race between blocks"));
    }
  }
}

// Adding zeros changes nothing, so no comparison of results could see this race.
TEST_P(DeviceMemory, ABlockReadsWhatAnotherWrites) {
  const auto accumulate_from = [](size_t first) {
    return fault_of([&](Trial& trial, Backend& backend) {
      const std::span<float> zeros = trial.input(std::vector<float>(4096));
      backend.run(Accumulate{zeros.subspan(first, 2048), zeros.first(2048)});
    });
  };
  EXPECT_EQ(accumulate_from(2048), "");
  EXPECT_THAT(accumulate_from(1024), HasSubstr("race between blocks"));
}

// The three precisions read x through cp.async, through registers and as scalars.
TEST_P(DeviceMemory, AConvolutionOverwritesItsInput) {
  for (const DType type : {DType::kBF16, DType::kF16, DType::kF32}) {
    const auto convolve = [&](bool in_place) {
      const auto work = [&](Trial& trial, Backend& backend) {
        const ConvShape shape{{1, 20, 20, 8}, 8, 3, 1};
        const Tensor x = trial.random_tensor(shape.input);
        backend.run(ConvForward{shape, x, trial.random_tensor(shape.weights()),
                                in_place ? x : trial.output("y", shape.output())});
      };
      return fault_of(work, type);
    };
    EXPECT_EQ(convolve(false), "");
    EXPECT_THAT(convolve(true), HasSubstr("race between blocks"));
  }
}

TEST_P(DeviceMemory, AVectorIsLoadedOrStoredOffItsAlignment) {
  const auto accumulate_from = [](size_t first) {
    return fault_of([&](Trial& trial, Backend& backend) {
      backend.run(Accumulate{trial.random_floats(16).subspan(first, 8), trial.random_floats(8)});
    });
  };
  EXPECT_EQ(accumulate_from(4), "");
  EXPECT_THAT(accumulate_from(2), HasSubstr("misaligned address"));
  const auto convert_to = [](size_t first) {
    return fault_of([&](Trial& trial, Backend& backend) {
      const std::span<uint16_t> out = trial.input(std::vector<uint16_t>(16));
      backend.run(Convert{trial.random_floats(8), {&out[first], DType::kBF16, {1, 1, 1, 8}}});
    });
  };
  EXPECT_EQ(convert_to(4), "");
  EXPECT_THAT(convert_to(2), HasSubstr("misaligned address"));
}

INSTANTIATE_TEST_SUITE_P(Blocks, DeviceMemory,
                         ::testing::Values(Order::kAscending, Order::kDescending),
                         [](const auto& info) {
                           return info.param == Order::kAscending ? "ascending" : "descending";
                         });

}  // namespace
}  // namespace simclr::cuda
