// Attention on tensor cores: each compiled head size on each instruction set and type, with more
// tiles than the pipeline has stages and more than one block for a head.
#include "kernels/cuda/attention/plan.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/small_gpus.h"
#include "tests/kernels/rig.h"
#include "tests/reference/transformer.h"

namespace simclr::test {
namespace {

class MmaAttention : public Operation {
 protected:
  const cuda::Target& target() { return static_cast<cuda::CudaBackend&>(backend()).target(); }

  // Every term of a sum is rounded to 16 bits, which in all is about half a rounding of the
  // results' root mean square. The largest of many such errors is several times that.
  ::testing::AssertionResult matches(const Values& got, const Values& want) {
    return close(got, want, type(), 4 * rounding_error(type()));
  }
};

TEST_P(MmaAttention, OverLongSequences) {
  for (const AttentionShape& shape :
       {AttentionShape{1, 257, 1, 32}, {1, 197, 1, 64}, {1, 101, 1, kLargestHeadSize}}) {
    SCOPED_TRACE(::testing::Message() << shape.tokens << " tokens, size " << shape.head_size);
    const Shape rows{shape.views, shape.tokens, 1, shape.width()};
    const Shape wide{shape.views, shape.tokens, 1, 3 * shape.width()};
    const Values values = random(wide.elements(), type(), 0, 0.75);
    const Values out_gradient = random(rows.elements(), type());
    const reference::Qkv qkv = reference::split_qkv(shape, values);
    const reference::Attended attended = reference::attention(shape, qkv);
    const Attention forward{shape, input(wide, type(), values), output(rows, type()),
                            output<float>(attended.log_sums.size())};
    const AttentionBackward backward{shape,
                                     forward.qkv,
                                     forward.out,
                                     forward.log_sums,
                                     input(rows, type(), out_gradient),
                                     output(wide, type())};
    backend().prepare(forward);
    backend().run(forward);
    backend().run(backward);

    EXPECT_TRUE(matches(read(forward.out), attended.out));
    EXPECT_TRUE(close(read(forward.log_sums), attended.log_sums, DType::kF32));
    const reference::Qkv got = reference::split_qkv(shape, read(backward.qkv_gradient));
    const reference::Qkv want = reference::attention_gradient(shape, qkv, out_gradient);
    EXPECT_TRUE(matches(got.q, want.q));
    EXPECT_TRUE(matches(got.k, want.k));
    EXPECT_TRUE(matches(got.v, want.v));
    release_buffers();
  }
}

TEST_P(MmaAttention, PlansCoverEveryTokenAndFitInSharedMemory) {
  using enum cuda::AttentionPass;
  const cuda::MultiprocessorLimits& limits = target().limits;
  for (const cuda::AttentionPass pass : {kForward, kQueryGradient, kKeyValueGradient}) {
    for (const int head_size : {32, 64, kLargestHeadSize}) {
      for (int tokens = 1; tokens <= 1370; ++tokens) {
        const auto plan = cuda::plan_attention(target(), {1, tokens, 1, head_size}, pass);
        const int block_rows = plan.threads / cuda::kWarpSize * cuda::kStripRows;
        ASSERT_EQ(plan.blocks, cuda::divide_up(tokens, block_rows));
        ASSERT_LE(plan.shared_bytes, limits.shared_bytes - limits.reserved_shared_bytes);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, MmaAttention, ::testing::ValuesIn(small_gpus_under_test()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace simclr::test
