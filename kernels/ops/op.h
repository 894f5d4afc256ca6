// The list of operations. Back ends, the profiler and the dry run all work from it.
#pragma once

#include <variant>

#include "kernels/ops/attention.h"
#include "kernels/ops/augment.h"
#include "kernels/ops/batch_norm.h"
#include "kernels/ops/bias_add.h"
#include "kernels/ops/contrastive.h"
#include "kernels/ops/conv.h"
#include "kernels/ops/cross_entropy.h"
#include "kernels/ops/decorrelation.h"
#include "kernels/ops/distillation.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/fused_norm.h"
#include "kernels/ops/gemm.h"
#include "kernels/ops/l2_normalize.h"
#include "kernels/ops/layer_norm.h"
#include "kernels/ops/linear.h"
#include "kernels/ops/matrix.h"
#include "kernels/ops/pool.h"
#include "kernels/ops/tokens.h"
#include "kernels/ops/update.h"

namespace simclr {

// clang-format off
using Op = std::variant<
    Augment,
    ConvForward, ConvWeightGradient, ConvInputGradient, FoldedConv,
    Gemm,
    NormFinalize, NormRelu, NormBackward,
    FusedNormSums, FusedNormRelu, FusedGradientSums, FusedNormBackward,
    MaxPool, StemBackward, AveragePool, AveragePoolBackward,
    Patchify, EmbedTokens, EmbedTokensBackward, ResizeAxis, PoolTokens, PoolTokensBackward,
    Linear, LinearInputGradient, LinearWeightGradient, BranchBackward, DropPathScales,
    LayerNorm, LayerNormBackward,
    Attention, AttentionBackward,
    L2Normalize, L2NormalizeBackward,
    BiasAdd, BiasAddBackward,
    ContrastiveForward, ContrastiveBackward,
    CrossEntropy,
    MatrixProduct, ScaleMatrix, ColumnSums, Standardize, StandardizeBackward, DecorrelationGradient,
    WeightNorm, WeightNormBackward, Distillation, UpdateCenter,
    Copy, Zero, Convert, Widen, Accumulate,
    Update, MovingAverage>;
// clang-format on

inline const char* op_name(const Op& op) {
  return std::visit([](const auto& each) { return each.kName; }, op);
}

inline OpCost op_cost(const Op& op) {
  return std::visit([](const auto& each) { return each.cost(); }, op);
}

// Calls the prepare() that SIMCLR_DECLARE_SCRATCH declared for this operation, if there is one.
template <class Executor>
void prepare_scratch(Executor& executor, const Op& op) {
  std::visit(
      [&](const auto& each) {
        if constexpr (requires { prepare(executor, each.shape); }) prepare(executor, each.shape);
        if constexpr (requires { prepare(executor, each); }) prepare(executor, each);
      },
      op);
}

}  // namespace simclr
