// The contrastive loss and its gradient on tensor cores, with no rows-by-rows matrix in memory:
//
//   lse_i = log of the sum over i's denominator of exp(s_ij),   s_ij = z_i . z_j / temperature
//   dz_i  = sum over j of w_ij z_j * loss_scale / (rows * temperature)
//   w_ij  = [j is in i's denominator] (exp(s_ij - lse_i) + exp(s_ij - lse_j))
//           - [j is one of i's n_i positives] 2 / n_i
//
// loss/scores.cuh makes the scores, a tile at a time. The forward pass folds each tile into a
// summary of each row, and a second launch joins the splits. The backward pass turns each tile into
// w in registers and multiplies it by z; for z wider than 128, blockIdx.z picks the 128 of dz that
// a block makes.
#include <cmath>

#include "kernels/cuda/loss/scores.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

constexpr double kLn2 = 0.6931471805599453;
constexpr float kLowest = -3e38F;  // not minus infinity, which cannot be subtracted from itself
constexpr int kSliceFragments = kLossSlice / kFragmentSide;
constexpr int kFinishThreads = 1024;

// ---- Forward ----

constexpr int kOwnColumns = 2 * kLossTile / kGroup;  // of a tile, in each of a thread's two rows

// An online log-sum-exp, in base 2.
struct LogSumExp {
  float max = kLowest;
  float sum = 0;  // of 2^(logit - max)

  SIMCLR_DEVICE void raise_max(float logit) {
    const float raised = fmaxf(max, logit);
    sum *= ptx::ex2(max - raised);
    max = raised;
  }
  SIMCLR_DEVICE void add(const float (&logits)[kOwnColumns]) {
    float best = kLowest;
#pragma unroll
    for (const float logit : logits) best = fmaxf(best, logit);
    raise_max(best);
#pragma unroll
    for (const float logit : logits) sum += ptx::ex2(logit - max);
  }
  SIMCLR_DEVICE void merge(const LogSumExp& other) {
    raise_max(other.max);
    sum += other.sum * ptx::ex2(other.max - max);
  }
};

// What is known of one row, in units of log 2.
struct alignas(8) RowSummary {
  LogSumExp negatives;
  LogSumExp positives;
  float positive_total = 0;  // of their logits
  float positive_count = 0;

  SIMCLR_DEVICE void merge(const RowSummary& other) {
    negatives.merge(other.negatives);
    positives.merge(other.positives);
    positive_total += other.positive_total;
    positive_count += other.positive_count;
  }
  SIMCLR_DEVICE RowSummary shuffle_xor(int distance) const {
    const auto other = [=](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
    return {{other(negatives.max), other(negatives.sum)},
            {other(positives.max), other(positives.sum)},
            other(positive_total),
            other(positive_count)};
  }
};
static_assert(sizeof(RowSummary) == kLossSummaryBytes);

// Adds a row's positives in one tile to its summary, and leaves only its negatives in `logits`.
SIMCLR_DEVICE void take_positives(const LossProblem& problem, int row, int tile,
                                  float (&logits)[kOwnColumns], RowSummary& summary) {
  const int32_t own_class = problem.row_class(row);
  float positives[kOwnColumns];
  float total = 0;
#pragma unroll
  for (int i = 0; i < kOwnColumns; ++i) {
    const int pair = ColumnWalk::column(tile, i / 2);
    const bool exists = pair < problem.shape.rows;
    const bool same_class = problem.row_class(pair) == own_class;
    const bool is_positive = exists && same_class && pair + i % 2 != row;
    positives[i] = is_positive ? logits[i] : -INFINITY;
    total += is_positive ? logits[i] : 0.0F;
    summary.positive_count += is_positive ? 1.0F : 0.0F;
    if (same_class || !exists) logits[i] = -INFINITY;
  }
  summary.positives.add(positives);
  summary.positive_total += total;
}

template <class Instructions>
__global__ void __launch_bounds__(kTileThreads, kLossForwardBlock.blocks_by_registers)
    loss_forward_kernel(const __grid_constant__ LossProblem problem, RowSummary* summaries) {
  if constexpr (Instructions::kCompiled) {
    const ColumnWalk walk(problem);
    const float to_log2 = problem.to_log2();
    RowSummary rows[2];
    for (int tile = walk.first_tile; tile < walk.end_tile; ++tile) {
      Accumulator scores[kScoreFragments] = {};
      score_tile<Instructions>(problem, walk, tile, 0, scores);
      const bool is_special = walk.is_special(problem, tile);
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        float logits[kOwnColumns];
#pragma unroll
        for (int i = 0; i < kOwnColumns; ++i) {
          logits[i] = scores[i / 4].values[i / 2 % 2][2 * which + i % 2] * to_log2;
        }
        if (is_special) take_positives(problem, walk.row(which), tile, logits, rows[which]);
        rows[which].negatives.add(logits);
      }
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      RowSummary& row = rows[which];
#pragma unroll
      for (int distance = 1; distance < 4; distance *= 2) row.merge(row.shuffle_xor(distance));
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
    loss_finish_kernel(const LossProblem problem, const RowSummary* summaries, int splits,
                       float* logsumexp, double* totals, float* positive_counts) {
  const LossShape shape = problem.shape;
  double sums[kLossTotals] = {};
  for (int owned = thread_index(); owned < shape.owned; owned += static_cast<int>(blockDim.x)) {
    RowSummary row;
#pragma unroll 4
    for (int split = 0; split < splits; ++split) {
      const RowSummary part = summaries[int64_t{split} * shape.owned + owned];
      row.merge(part);
    }
    LogSumExp denominator = row.negatives;
    if (problem.positives_in_denominator) denominator.merge(row.positives);
    const double top = denominator.max;
    const double rest = logf(denominator.sum);
    logsumexp[shape.first_owned + owned] = static_cast<float>(top * kLn2 + rest);
    if (positive_counts != nullptr) positive_counts[owned] = row.positive_count;
    sums[kLossSum] += (top - row.positive_total / row.positive_count) * kLn2 + rest;
    sums[kCorrectCount] += row.positives.max > row.negatives.max ? 1 : 0;
  }
  sum_over_block(sums);
  if (thread_index() != 0) return;
  totals[kLossSum] = sums[kLossSum];
  totals[kCorrectCount] = sums[kCorrectCount];
}

// ---- Backward ----

// Turns a tile's scores into w.
SIMCLR_DEVICE void weigh(const LossProblem& problem, const ColumnWalk& walk, int tile,
                         float to_log2, const float* logsumexp, const float* positive_counts,
                         Accumulator (&scores)[kScoreFragments]) {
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
      const float logit = value * to_log2;
      value = ptx::ex2(logit - row_sums[i / 2] * kLog2E) +
              ptx::ex2(logit - (i % 2 == 0 ? column_sums.x : column_sums.y) * kLog2E);
    }
  }
  if (!walk.is_special(problem, tile)) return;
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const int row = walk.row(which);
    const int32_t own_class = problem.row_class(row);
    const int owned = min(row - problem.shape.first_owned, problem.shape.owned - 1);
    const float pull = problem.labels == nullptr ? 2 : 2 / positive_counts[owned];
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      float& value = scores[i / 4].values[i / 2 % 2][2 * which + i % 2];
      const int pair = ColumnWalk::column(tile, i / 2);
      // Outside the denominator a positive's exponentials can overflow, so they are overwritten.
      if (problem.row_class(pair) == own_class) {
        value = (problem.positives_in_denominator ? value : 0) - pull;
      }
      if (pair + i % 2 == row || pair >= rows) value = 0;
    }
  }
}

// An accumulator already has the layout of an A operand.
SIMCLR_DEVICE SplitFragment as_a_operand(const Accumulator& sum) {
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
                         const float* positive_counts, const UpdateState* state, float* splits) {
  if constexpr (Instructions::kCompiled) {
    const LossShape& shape = problem.shape;
    const ColumnWalk walk(problem);
    const float to_log2 = problem.to_log2();
    const int slice = static_cast<int>(blockIdx.z);
    const FragmentReader<SliceTile, Operand::kB, Major::kMN> columns(0);
    Accumulator gradient[kSliceFragments] = {};
    for (int tile = walk.first_tile; tile < walk.end_tile; ++tile) {
      Accumulator scores[kScoreFragments] = {};
      score_tile<Instructions>(problem, walk, tile, slice, scores);
      weigh(problem, walk, tile, to_log2, logsumexp, positive_counts, scores);
      SplitFragment weights[kScoreFragments];
#pragma unroll
      for (int k = 0; k < kScoreFragments; ++k) weights[k] = as_a_operand(scores[k]);
#pragma unroll
      for (int mn = 0; mn < kSliceFragments; ++mn) {
        Accumulator term = {};
#pragma unroll
        for (int k = 0; k < kScoreFragments; ++k) {
          SplitFragment z;
          z.read(columns, kColumnsStart, mn, k);
          mma<Instructions>(term, weights[k], z);
        }
        add_rounded(gradient[mn], term);
      }
    }
    __syncthreads();
    const float scale =
        state->loss_scale / (*problem.temperature * shape.rows * kUnitScale * kUnitScale);
    float* out = splits + int64_t{blockIdx.y} * shape.owned * shape.width;
    const EpilogueTile staging(0);
#pragma unroll
    for (int first = 0; first < kLossSlice; first += EpilogueTile::kColumns) {
      staging.write(gradient + first / kFragmentSide);
      const int column = slice * kLossSlice + first + EpilogueTile::own_group() * kGroup;
#pragma unroll
      for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
        const int owned = static_cast<int>(blockIdx.x) * kLossTile + warp_index() * kFragmentSide +
                          EpilogueTile::own_row(pass);
        if (owned >= shape.owned || column >= shape.width) continue;
        Group values = staging.read(pass);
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
                       const ContrastiveRule& rule) {
  auto* halves = queue.scratch<Half>(plan.scratch_bytes);
  const int64_t count = int64_t{shape.rows} * shape.width;
  const auto blocks = static_cast<unsigned>(divide_up(count, kGroup * kSweepThreads));
  launch<loss_split_kernel>(queue, {blocks, kSweepThreads}, z, count, halves);
  return {shape,
          halves,
          plan.slices,
          plan.column_tiles,
          rule.temperature,
          data_or_null(rule.labels),
          rule.positives_in_denominator};
}

}  // namespace

void prepare(Queue& queue, const LossShape& shape) {
  queue.reserve_scratch(plan_loss(queue.target(), shape).scratch_bytes);
}

void enqueue(Queue& queue, const ContrastiveForward& op) {
  const LossPlan plan = plan_loss(queue.target(), op.shape);
  const LossProblem problem = split_rows(queue, plan, op.shape, op.z.data(), op.rule);
  auto* summaries =
      reinterpret_cast<RowSummary*>(queue.scratch(plan.scratch_bytes) + plan.halves_bytes);
  with_fp16_instructions(queue.target(), [&](auto instructions) {
    launch<loss_forward_kernel<decltype(instructions)>>(
        queue, {dim3(plan.row_tiles, plan.forward_splits), kTileThreads, kLossSharedBytes}, problem,
        summaries);
  });
  const int threads = op.shape.owned < kFinishThreads
                          ? divide_up(op.shape.owned, kWarpSize) * kWarpSize
                          : kFinishThreads;
  launch<loss_finish_kernel>(queue, {1, threads, kBlockSumBytes<double, kLossTotals>}, problem,
                             summaries, plan.forward_splits, op.logsumexp.data(), op.totals.data(),
                             data_or_null(op.positive_counts));
}

void enqueue(Queue& queue, const ContrastiveBackward& op) {
  const LossPlan plan = plan_loss(queue.target(), op.shape);
  const LossProblem problem = split_rows(queue, plan, op.shape, op.z.data(), op.rule);
  float* splits = split_destination(queue.scratch(plan.scratch_bytes) + plan.halves_bytes,
                                    plan.backward_splits, op.dz.data());
  with_fp16_instructions(queue.target(), [&](auto instructions) {
    launch<loss_backward_kernel<decltype(instructions)>>(
        queue,
        {dim3(plan.row_tiles, plan.backward_splits, plan.slices), kTileThreads, kLossSharedBytes},
        problem, op.logsumexp.data(), op.positive_counts.data(), op.state, splits);
  });
  finish_splits(queue, splits, plan.backward_splits, int64_t{op.shape.owned} * op.shape.width,
                op.dz.data());
}

}  // namespace simclr::cuda
