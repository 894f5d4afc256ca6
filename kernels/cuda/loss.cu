// NT-Xent and its gradient on tensor cores, with no rows-by-rows matrix in memory:
//
//   lse_i = log of the sum over j != i of exp(s_ij),   s_ij = z_i . z_j / temperature
//   dz_i      = sum over j of w_ij z_j * loss_scale / (rows * temperature)
//   w_ij      = exp(s_ij - lse_i) + exp(s_ij - lse_j) - 2 [j is i's partner],   w_ii = 0
//
// loss_scores.cuh makes the scores, a tile at a time. The forward pass folds each tile into a
// summary of each row, and a second launch joins the splits. The backward pass turns each tile into
// w in registers and multiplies it by z; for z wider than 128, blockIdx.z picks the 128 of dz that
// a block makes.
#include <cmath>

#include "kernels/cuda/loss_scores.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

constexpr float kLog2E = 1.4426950408889634F;
constexpr double kLn2 = 0.6931471805599453;
constexpr float kLowest = -3e38F;  // not minus infinity, which cannot be subtracted from itself
constexpr int kSliceFragments = kLossSlice / kFragmentSide;
constexpr int kFinishThreads = 1024;

// ---- Forward ----

// What is known of one row, in units of log 2.
struct alignas(16) RowSummary {
  float best_negative = kLowest;
  float negative_sum = 0;  // of 2^(score - best_negative)
  float positive = kLowest;

  SIMCLR_DEVICE void raise_best(float score) {
    const float best = fmaxf(best_negative, score);
    negative_sum *= ptx::power_of_two(best_negative - best);
    best_negative = best;
  }
  SIMCLR_DEVICE void merge(const RowSummary& other) {
    raise_best(other.best_negative);
    negative_sum += other.negative_sum * ptx::power_of_two(other.best_negative - best_negative);
    if (other.positive != kLowest) positive = other.positive;
  }
};

template <class Instructions>
__global__ void __launch_bounds__(kTileThreads, kLossForwardBlock.blocks_by_registers)
    loss_forward_kernel(const __grid_constant__ LossProblem problem, RowSummary* summaries) {
  if constexpr (Instructions::kCompiled) {
    const ColumnWalk walk(problem);
    RowSummary rows[2];
    for (int tile = walk.first_tile; tile < walk.end_tile; ++tile) {
      Accumulator scores[kScoreFragments] = {};
      score_tile<Instructions>(problem, walk, tile, 0, scores);
      const bool is_special = walk.is_special(problem, tile);
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        float logits[2 * kLossTile / kGroup];
#pragma unroll
        for (int i = 0; i < 2 * kLossTile / kGroup; ++i) {
          logits[i] = scores[i / 4].values[i / 2 % 2][2 * which + i % 2] * problem.to_log2;
        }
        if (is_special) {
#pragma unroll
          for (int i = 0; i < 2 * kLossTile / kGroup; ++i) {
            const int column = ColumnWalk::column(tile, i / 2) + i % 2;
            if (column == (walk.row(which) ^ 1)) rows[which].positive = logits[i];
            if ((column ^ walk.row(which)) < 2 || column >= problem.shape.rows) {
              logits[i] = -INFINITY;
            }
          }
        }
        float best = kLowest;
#pragma unroll
        for (const float logit : logits) best = fmaxf(best, logit);
        rows[which].raise_best(best);
#pragma unroll
        for (const float logit : logits) {
          rows[which].negative_sum += ptx::power_of_two(logit - rows[which].best_negative);
        }
      }
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      RowSummary& row = rows[which];
#pragma unroll
      for (int distance = 1; distance < 4; distance *= 2) {
        row.merge({__shfl_xor_sync(kAllLanes, row.best_negative, distance),
                   __shfl_xor_sync(kAllLanes, row.negative_sum, distance),
                   __shfl_xor_sync(kAllLanes, row.positive, distance)});
      }
      const int owned = walk.row(which) - problem.shape.first_owned;
      if (lane_index() % 4 == 0 && owned < problem.shape.owned) {
        summaries[int64_t{blockIdx.y} * problem.shape.owned + owned] = row;
      }
    }
  } else {
    ptx::trap();
  }
}

// One block joins the splits of every row, and totals the rows.
__global__ void __launch_bounds__(kFinishThreads, 1)
    loss_finish_kernel(const LossShape shape, const RowSummary* summaries, int splits,
                       float* logsumexp, double* totals) {
  double sums[kLossTotals] = {};
  for (int owned = thread_index(); owned < shape.owned; owned += static_cast<int>(blockDim.x)) {
    RowSummary row;
#pragma unroll 4
    for (int split = 0; split < splits; ++split) {
      const RowSummary part = summaries[int64_t{split} * shape.owned + owned];
      row.merge(part);
    }
    sums[kCorrectCount] += row.positive > row.best_negative ? 1 : 0;
    row.raise_best(row.positive);
    const double top = row.best_negative;
    const double rest =
        logf(row.negative_sum + ptx::power_of_two(row.positive - row.best_negative));
    logsumexp[shape.first_owned + owned] = static_cast<float>(top * kLn2 + rest);
    sums[kLossSum] += (top - row.positive) * kLn2 + rest;
  }
  sum_over_block(sums);
  if (thread_index() != 0) return;
  totals[kLossSum] = sums[kLossSum];
  totals[kCorrectCount] = sums[kCorrectCount];
}

// ---- Backward ----

// Turns a tile's scores into w.
SIMCLR_DEVICE void weigh(const LossProblem& problem, const ColumnWalk& walk, int tile,
                         const float* logsumexp, Accumulator (&scores)[kScoreFragments]) {
  const int rows = problem.shape.rows;
  const float row_sums[2] = {logsumexp[min(walk.row(0), rows - 1)],
                             logsumexp[min(walk.row(1), rows - 1)]};
#pragma unroll
  for (int group = 0; group < kLossTile / kGroup; ++group) {
    const float2 column_sums = *reinterpret_cast<const float2*>(
        logsumexp + min(ColumnWalk::column(tile, group), rows - 2));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float& value = scores[group / 2].values[group % 2][i];
      const float logit = value * problem.to_log2;
      value = ptx::power_of_two(logit - row_sums[i / 2] * kLog2E) +
              ptx::power_of_two(logit - (i % 2 == 0 ? column_sums.x : column_sums.y) * kLog2E);
    }
  }
  if (!walk.is_special(problem, tile)) return;
#pragma unroll
  for (int group = 0; group < kLossTile / kGroup; ++group) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float& value = scores[group / 2].values[group % 2][i];
      const int column = ColumnWalk::column(tile, group) + i % 2;
      if (column == (walk.row(i / 2) ^ 1)) value -= 2;
      if (column == walk.row(i / 2) || column >= rows) value = 0;
    }
  }
}

// An accumulator already has the layout of a left operand.
SIMCLR_DEVICE SplitFragment as_left_operand(const Accumulator& sum) {
  SplitFragment operand;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    const float* pair = &sum.values[word / 2][word % 2 * 2];
    const Halves halves = split_pair(pair[0], pair[1]);
    operand.high[word] = halves.high;
    operand.low[word] = halves.low;
  }
  return operand;
}

template <class Instructions>
__global__ void __launch_bounds__(kTileThreads, kLossBackwardBlock.blocks_by_registers)
    loss_backward_kernel(const __grid_constant__ LossProblem problem, const float* logsumexp,
                         const UpdateState* state, float factor, float* splits) {
  if constexpr (Instructions::kCompiled) {
    const LossShape& shape = problem.shape;
    const ColumnWalk walk(problem);
    const int slice = static_cast<int>(blockIdx.z);
    const FragmentReader<SliceTile, Side::kRight, Rows::kDepth> columns(0);
    Accumulator gradient[kSliceFragments] = {};
    for (int tile = walk.first_tile; tile < walk.end_tile; ++tile) {
      Accumulator scores[kScoreFragments] = {};
      score_tile<Instructions>(problem, walk, tile, slice, scores);
      weigh(problem, walk, tile, logsumexp, scores);
      SplitFragment weights[kScoreFragments];
#pragma unroll
      for (int deep = 0; deep < kScoreFragments; ++deep)
        weights[deep] = as_left_operand(scores[deep]);
#pragma unroll
      for (int along = 0; along < kSliceFragments; ++along) {
        Accumulator term = {};
#pragma unroll
        for (int deep = 0; deep < kScoreFragments; ++deep) {
          SplitFragment z;
          z.read(columns, kColumnsStart, along, deep);
          add_product<Instructions>(term, weights[deep], z);
        }
        add_rounded(gradient[along], term);
      }
    }
    __syncthreads();
    const float scale = state->loss_scale * factor;
    float* out = splits + int64_t{blockIdx.y} * shape.owned * shape.width;
    const Slab slab(0);
#pragma unroll
    for (int first = 0; first < kLossSlice; first += Slab::kColumns) {
      slab.write(gradient + first / kFragmentSide);
      const int column = slice * kLossSlice + first + Slab::own_group() * kGroup;
#pragma unroll
      for (int pass = 0; pass < Slab::kPasses; ++pass) {
        const int owned = static_cast<int>(blockIdx.x) * kLossTile + warp_index() * kFragmentSide +
                          Slab::own_row(pass);
        if (owned >= shape.owned || column >= shape.width) continue;
        Group values = slab.read(pass);
#pragma unroll
        for (int i = 0; i < kGroup; ++i) values[i] *= scale;
        store_group(out + (int64_t{owned} * shape.width + column), values);
      }
    }
  } else {
    ptx::trap();
  }
}

// ---- Before either pass ----

__global__ void __launch_bounds__(kSweepThreads)
    loss_split_kernel(const float* z, int64_t count, Half* halves) {
  const int64_t index = (int64_t{blockIdx.x} * kSweepThreads + thread_index()) * kGroup;
  if (index >= count) return;
  const Group values = load_group(z + index);
  Halves pairs[kGroup / 2];
#pragma unroll
  for (int i = 0; i < kGroup / 2; ++i) pairs[i] = split_pair(values[2 * i], values[2 * i + 1]);
  *reinterpret_cast<uint4*>(halves + index) = {pairs[0].high, pairs[1].high, pairs[2].high,
                                               pairs[3].high};
  *reinterpret_cast<uint4*>(halves + count + index) = {pairs[0].low, pairs[1].low, pairs[2].low,
                                                       pairs[3].low};
}

LossProblem split_rows(Queue& queue, const LossPlan& plan, const LossShape& shape, const float* z,
                       float temperature) {
  auto* halves = queue.scratch<Half>(plan.scratch_bytes);
  const int64_t count = int64_t{shape.rows} * shape.width;
  const auto blocks = static_cast<unsigned>(divide_up(count, kGroup * kSweepThreads));
  launch<loss_split_kernel>(queue, {blocks, kSweepThreads}, z, count, halves);
  const double to_log2 = 1 / (kLn2 * temperature * kUnitScale * kUnitScale);
  return {shape, halves, plan.slices, plan.column_tiles, static_cast<float>(to_log2)};
}

}  // namespace

void prepare(Queue& queue, const LossShape& shape) {
  queue.reserve_scratch(plan_loss(queue.target(), shape).scratch_bytes);
}

void enqueue(Queue& queue, const ContrastiveForward& op) {
  const LossPlan plan = plan_loss(queue.target(), op.shape);
  const LossProblem problem = split_rows(queue, plan, op.shape, op.z.data(), op.temperature);
  auto* summaries =
      reinterpret_cast<RowSummary*>(queue.scratch(plan.scratch_bytes) + plan.halves_bytes);
  with_instructions(queue.target(), [&](auto instructions) {
    launch<loss_forward_kernel<decltype(instructions)>>(
        queue, {dim3(plan.row_tiles, plan.forward_splits), kTileThreads, kLossSharedBytes}, problem,
        summaries);
  });
  const int threads = op.shape.owned < kFinishThreads
                          ? divide_up(op.shape.owned, kWarpSize) * kWarpSize
                          : kFinishThreads;
  launch<loss_finish_kernel>(queue, {1, threads, kBlockSumBytes<double, kLossTotals>}, op.shape,
                             summaries, plan.forward_splits, op.logsumexp.data(), op.totals.data());
}

void enqueue(Queue& queue, const ContrastiveBackward& op) {
  const LossPlan plan = plan_loss(queue.target(), op.shape);
  const LossProblem problem = split_rows(queue, plan, op.shape, op.z.data(), op.temperature);
  float* splits = split_destination(queue.scratch(plan.scratch_bytes) + plan.halves_bytes,
                                    plan.backward_splits, op.dz.data());
  const float factor = 1 / (op.temperature * op.shape.rows * kUnitScale * kUnitScale);
  with_instructions(queue.target(), [&](auto instructions) {
    launch<loss_backward_kernel<decltype(instructions)>>(
        queue,
        {dim3(plan.row_tiles, plan.backward_splits, plan.slices), kTileThreads, kLossSharedBytes},
        problem, op.logsumexp.data(), op.state, factor, splits);
  });
  finish_splits(queue, splits, plan.backward_splits, int64_t{op.shape.owned} * op.shape.width,
                op.dz.data());
}

}  // namespace simclr::cuda
