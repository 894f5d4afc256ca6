// NT-Xent and its gradient on tensor cores, with no rows-by-rows matrix in memory:
//
//   log_sum_i = log of the sum over j != i of exp(s_ij),   s_ij = z_i . z_j / temperature
//   dz_i      = sum over j of w_ij z_j * loss_scale / (rows * temperature)
//   w_ij      = exp(s_ij - log_sum_i) + exp(s_ij - log_sum_j) - 2 [j is i's partner],   w_ii = 0
//
// A low temperature magnifies any rounding of z, so z and w are each the sum of two fp16 numbers,
// 22 bits in all, and a product is high * high + high * low + low * high. Both are first scaled by
// a power of two that keeps the low halves clear of fp16's subnormals.
//
// A block has 64 owned rows, 16 to a warp, and walks over its split (blockIdx.y) of the columns, 64
// at a time. Shared memory holds 128 of the width for the rows and for the columns. The backward
// pass turns each tile of scores into w in registers; for wider z, blockIdx.z picks the 128 of dz
// that a block makes.
#include <cmath>

#include "kernels/cuda/plan.h"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace simclr::cuda {
namespace {

constexpr float kUnitScale = 4096;  // for values of at most 2
constexpr float kLog2E = 1.4426950408889634F;
constexpr double kLn2 = 0.6931471805599453;
constexpr float kLowest = -3e38F;  // not minus infinity, which cannot be subtracted from itself

using SliceTile = SharedTile<kLossTile, kLossSlice / kGroup>;
constexpr int kRowsStart = 0;  // the high halves, then the low ones
constexpr int kColumnsStart = 2 * SliceTile::kBytes;
constexpr int kSharedBytes = 4 * SliceTile::kBytes;
constexpr int kAcross = kLossTile / kFragmentSide;
constexpr int kSliceFragments = kLossSlice / kFragmentSide;
constexpr int kFinishThreads = 1024;

struct Problem {
  LossShape shape;
  const Half* halves;  // [2][rows][width]
  int slices;
  int column_tiles;
  float to_log2;  // from a product of scaled vectors to s in units of log 2
};

struct Halves {
  uint32_t high;
  uint32_t low;
};

SIMCLR_DEVICE Halves split_pair(float first, float second) {
  const uint32_t high = ptx::pack(Half{}, first * kUnitScale, second * kUnitScale);
  const float2 rounded = ptx::unpack(Half{}, high);
  return {high, ptx::pack(Half{}, first * kUnitScale - rounded.x, second * kUnitScale - rounded.y)};
}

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

// In a real loop over strips: unrolled, its addresses would crowd the sums out of the registers.
template <class Instructions>
SIMCLR_DEVICE void copy_slice(const Problem& problem, uint32_t start, int first_row, int slice) {
  using Strip = SharedTile<kLossTile / 2, SliceTile::kChunks>;
  const LossShape& shape = problem.shape;
  const int column = slice * kLossSlice + Strip::own_chunk() * kGroup;
#pragma unroll 1
  for (int strip = 0; strip < 4; ++strip) {
    const auto source = [&](int pass) {
      const int row = first_row + strip % 2 * Strip::kRows + Strip::own_row(pass);
      return Source{problem.halves + (int64_t{strip / 2 * shape.rows + row} * shape.width + column),
                    row < shape.rows && column < shape.width};
    };
    if constexpr (Instructions::kAsynchronous) {
      start_tile_copy<Strip>(start + strip * Strip::kBytes, source);
    } else {
      StagedTile<Strip> staged;
      staged.fetch(source);
      staged.store(start + strip * Strip::kBytes);
    }
  }
}

struct SplitFragment {
  Fragment high;
  Fragment low;

  template <class Reader>
  SIMCLR_DEVICE void read(const Reader& reader, uint32_t start, int along, int deep) {
    reader.read(high, start, along, deep);
    reader.read(low, start + SliceTile::kBytes, along, deep);
  }
};

template <class Instructions>
SIMCLR_DEVICE void add_product(Accumulator& sum, const SplitFragment& left,
                               const SplitFragment& right) {
  sum.add_product<Instructions, Half>(left.low, right.high);
  sum.add_product<Instructions, Half>(left.high, right.low);
  sum.add_product<Instructions, Half>(left.high, right.high);
}

// Tensor cores cut their sums off instead of rounding, a bias that grows with every product. So
// they make only short sums, and ordinary additions keep the long ones.
SIMCLR_DEVICE void add_rounded(Accumulator& sum, const Accumulator& term) {
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.values[i / 4][i % 4] += term.values[i / 4][i % 4];
}

// A block's walk over the columns, and a thread's place in each tile of scores.
struct Walk {
  int first_row;  // of the block, among all rows
  int first_tile;
  int end_tile;

  SIMCLR_DEVICE explicit Walk(const Problem& problem) {
    const int share = divide_up(problem.column_tiles, static_cast<int>(gridDim.y));
    first_row = problem.shape.first_owned + static_cast<int>(blockIdx.x) * kLossTile;
    first_tile = static_cast<int>(blockIdx.y) * share;
    end_tile = min(problem.column_tiles, first_tile + share);
  }

  // A thread has two rows, and two neighbouring columns in each of eight groups.
  SIMCLR_DEVICE int row(int which) const {
    return first_row + warp_index() * kFragmentSide + lane_index() / 4 + 8 * which;
  }
  static SIMCLR_DEVICE int column(int tile, int group) {
    return tile * kLossTile + group * kGroup + lane_index() % 4 * 2;
  }

  // Whether the tile holds a row's own column, its partner's, or columns past the end.
  SIMCLR_DEVICE bool is_special(const Problem& problem, int tile) const {
    const int first = tile * kLossTile;
    return first + kLossTile > problem.shape.rows ||
           (first < first_row + kLossTile && first_row < first + kLossTile);
  }
};

// Adds one tile's products to `scores`, and leaves the columns' `last_slice` in shared memory.
template <class Instructions>
SIMCLR_DEVICE void score_tile(const Problem& problem, const Walk& walk, int tile, int last_slice,
                              Accumulator (&scores)[kAcross]) {
  const FragmentReader<SliceTile, Side::kLeft, Rows::kExtent> rows(warp_index() * kFragmentSide);
  const FragmentReader<SliceTile, Side::kRight, Rows::kExtent> columns(0);
#pragma unroll 1
  for (int turn = problem.slices - 1; turn >= 0; --turn) {
    const int slice = last_slice - turn + (last_slice < turn ? problem.slices : 0);
    __syncthreads();
    if (problem.slices > 1 || tile == walk.first_tile) {
      copy_slice<Instructions>(problem, kRowsStart, walk.first_row, slice);
    }
    copy_slice<Instructions>(problem, kColumnsStart, tile * kLossTile, slice);
    if constexpr (Instructions::kAsynchronous) {
      ptx::commit_copies();
      ptx::wait_for_copies<0>();
    }
    __syncthreads();
    const int depth = min(kLossSlice, problem.shape.width - slice * kLossSlice);
#pragma unroll 1
    for (int deep = 0; deep * kFragmentSide < depth; ++deep) {
      SplitFragment left;
      left.read(rows, kRowsStart, 0, deep);
#pragma unroll
      for (int across = 0; across < kAcross; ++across) {
        SplitFragment right;
        right.read(columns, kColumnsStart, across, deep);
        Accumulator term = {};
        add_product<Instructions>(term, left, right);
        add_rounded(scores[across], term);
      }
    }
  }
}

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
__global__ void __launch_bounds__(kTileThreads, kLossForwardResident)
    loss_forward_kernel(const __grid_constant__ Problem problem, RowSummary* summaries) {
  if constexpr (Instructions::kCompiled) {
    const Walk walk(problem);
    RowSummary rows[2];
    for (int tile = walk.first_tile; tile < walk.end_tile; ++tile) {
      Accumulator scores[kAcross] = {};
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
            const int column = Walk::column(tile, i / 2) + i % 2;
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
                       float* log_sums, double* totals) {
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
    log_sums[shape.first_owned + owned] = static_cast<float>(top * kLn2 + rest);
    sums[kLossSum] += (top - row.positive) * kLn2 + rest;
  }
  sum_over_block(sums);
  if (thread_index() != 0) return;
  totals[kLossSum] = sums[kLossSum];
  totals[kCorrectCount] = sums[kCorrectCount];
}

// Turns a tile's scores into w.
SIMCLR_DEVICE void weigh(const Problem& problem, const Walk& walk, int tile, const float* log_sums,
                         Accumulator (&scores)[kAcross]) {
  const int rows = problem.shape.rows;
  const float row_sums[2] = {log_sums[min(walk.row(0), rows - 1)],
                             log_sums[min(walk.row(1), rows - 1)]};
#pragma unroll
  for (int group = 0; group < kLossTile / kGroup; ++group) {
    const float2 column_sums =
        *reinterpret_cast<const float2*>(log_sums + min(Walk::column(tile, group), rows - 2));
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
      const int column = Walk::column(tile, group) + i % 2;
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
__global__ void __launch_bounds__(kTileThreads, kLossBackwardResident)
    loss_backward_kernel(const __grid_constant__ Problem problem, const float* log_sums,
                         const UpdateState* state, float factor, float* splits) {
  if constexpr (Instructions::kCompiled) {
    const LossShape& shape = problem.shape;
    const Walk walk(problem);
    const int slice = static_cast<int>(blockIdx.z);
    const FragmentReader<SliceTile, Side::kRight, Rows::kDepth> columns(0);
    Accumulator gradient[kSliceFragments] = {};
    for (int tile = walk.first_tile; tile < walk.end_tile; ++tile) {
      Accumulator scores[kAcross] = {};
      score_tile<Instructions>(problem, walk, tile, slice, scores);
      weigh(problem, walk, tile, log_sums, scores);
      SplitFragment weights[kAcross];
#pragma unroll
      for (int deep = 0; deep < kAcross; ++deep) weights[deep] = as_left_operand(scores[deep]);
#pragma unroll
      for (int along = 0; along < kSliceFragments; ++along) {
        Accumulator term = {};
#pragma unroll
        for (int deep = 0; deep < kAcross; ++deep) {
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

Problem split_rows(Queue& queue, const LossPlan& plan, const LossShape& shape, const float* z,
                   float temperature) {
  auto* halves = queue.scratch<Half>(plan.scratch_bytes);
  const int64_t count = int64_t{shape.rows} * shape.width;
  const auto blocks = static_cast<unsigned>(divide_up(count, kGroup * kSweepThreads));
  launch<loss_split_kernel>(queue, {blocks, kSweepThreads}, z, count, halves);
  const double to_log2 = 1 / (kLn2 * temperature * kUnitScale * kUnitScale);
  return {shape, halves, plan.slices, plan.column_tiles, static_cast<float>(to_log2)};
}

}  // namespace

void enqueue(Queue& queue, const LossForward& op) {
  const LossPlan plan = plan_loss(queue.target(), op.shape);
  const Problem problem = split_rows(queue, plan, op.shape, op.z.data(), op.temperature);
  auto* summaries =
      reinterpret_cast<RowSummary*>(queue.scratch(plan.scratch_bytes) + plan.halves_bytes);
  with_instructions(queue.target(), [&](auto instructions) {
    launch<loss_forward_kernel<decltype(instructions)>>(
        queue, {dim3(plan.row_tiles, plan.forward_splits), kTileThreads, kSharedBytes}, problem,
        summaries);
  });
  const int threads = op.shape.owned < kFinishThreads
                          ? divide_up(op.shape.owned, kWarpSize) * kWarpSize
                          : kFinishThreads;
  launch<loss_finish_kernel>(queue, {1, threads, kBlockSumBytes<double, kLossTotals>}, op.shape,
                             summaries, plan.forward_splits, op.log_sums.data(), op.totals.data());
}

void enqueue(Queue& queue, const LossBackward& op) {
  const LossPlan plan = plan_loss(queue.target(), op.shape);
  const Problem problem = split_rows(queue, plan, op.shape, op.z.data(), op.temperature);
  float* splits = split_destination(queue.scratch(plan.scratch_bytes) + plan.halves_bytes,
                                    plan.backward_splits, op.dz.data());
  const float factor = 1 / (op.temperature * op.shape.rows * kUnitScale * kUnitScale);
  with_instructions(queue.target(), [&](auto instructions) {
    launch<loss_backward_kernel<decltype(instructions)>>(
        queue,
        {dim3(plan.row_tiles, plan.backward_splits, plan.slices), kTileThreads, kSharedBytes},
        problem, op.log_sums.data(), op.state, factor, splits);
  });
  finish_splits(queue, splits, plan.backward_splits, int64_t{op.shape.owned} * op.shape.width,
                op.dz.data());
}

}  // namespace simclr::cuda
