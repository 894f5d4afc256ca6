// Batch norm's sums of y = x W', from the moments of x. With n pixels, of mean m:
//
//   C = x' x - n m m';   comoments = W C;   sum y = n W m;   sum y^2 = diag(W C W') + n (W m)^2
//
// The first launch takes x' x in splits of the pixels, the second adds and centres them in double,
// and the third multiplies by W.
//
// C cancels where a channel's mean is large, and tensor cores cut their sums off instead of
// rounding. So they only ever sum the 64 pixels of one step, and ordinary additions do the rest.
#include <algorithm>

#include "kernels/cuda/fused/plan.h"
#include "kernels/cuda/fused/scalar.cuh"
#include "kernels/cuda/mma/tensor_core.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

template <class Part>
SIMCLR_DEVICE Part* split_at(Part* splits, int split, int channels) {
  return splits + int64_t{split} * (channels + 1) * channels;
}

SIMCLR_DEVICE void add_to(Accumulator& total, const Accumulator& term) {
#pragma unroll
  for (int i = 0; i < 8; ++i) total.values[i / 4][i % 4] += term.values[i / 4][i % 4];
}

// A block has one tile of x' x, of which each warp holds 32 x 32, and blockIdx.y splits the pixels.
// On the diagonal, a row of ones gives the sums of x as well.
template <class Instructions, class Element>
__global__ void __launch_bounds__(kTileThreads,
                                  gram_block(!Instructions::kHasCpAsync).blocks_by_registers)
    gram_kernel(const __grid_constant__ GramPlan plan, const Element* x, float* splits) {
  if constexpr (Instructions::kCompiled) {
    using Tile = SharedTile<kGramTile, kGramTile / kGroup>;
    constexpr int kWarpSide = kGramTile / 2;
    constexpr int kFragments = kWarpSide / kFragmentSide;
    const int channels = plan.rows.channels();
    int down = static_cast<int>(blockIdx.x);
    int across = 0;
    while (down > across) down -= ++across;
    const bool is_diagonal = down == across;
    const int warp_row = warp_index() / 2 * kWarpSide;
    const int warp_column = warp_index() % 2 * kWarpSide;
    const bool sums_x = is_diagonal && warp_row == 0;

    const int share = divide_up(divide_up(plan.pixels, kGramTile), plan.splits) * kGramTile;
    const int first = static_cast<int>(blockIdx.y) * share;
    const int end = min(plan.pixels, first + share);
    StagedTile<Tile> a = {};
    StagedTile<Tile> b = {};
    const auto fetch = [&](int first_pixel) {
      const auto source = [&](int tile, int pass) {
        const int pixel = first_pixel + Tile::own_row(pass);
        const int channel = tile * kGramTile + Tile::own_chunk() * kGroup;
        return Source{x + (plan.rows.offset(pixel) + channel), pixel < end && channel < channels};
      };
      a.fetch([&](int pass) { return source(down, pass); });
      if (!is_diagonal) b.fetch([&](int pass) { return source(across, pass); });
    };

    const FragmentReader<Tile, Operand::kA, Major::kMN> a_reader(warp_row);
    const FragmentReader<Tile, Operand::kB, Major::kMN> b_reader(warp_column);
    const uint32_t b_offset = is_diagonal ? 0 : Tile::kBytes;
    const uint32_t one = ptx::pack(Element{}, 1.0F, 1.0F);
    const Fragment ones = {one, one, one, one};
    Accumulator totals[kFragments + 1][kFragments] = {};
    uint32_t stage = 0;
    fetch(first);
#pragma unroll 1
    for (int pixel = first; pixel < end; pixel += kGramTile, stage ^= 2 * Tile::kBytes) {
      a.store(stage);
      if (!is_diagonal) b.store(stage + b_offset);
      __syncthreads();
      fetch(pixel + kGramTile);
      Accumulator sums[kFragments + 1][kFragments] = {};
#pragma unroll
      for (int k = 0; k < kGramTile / kFragmentSide; ++k) {
        Fragment rows[kFragments];
#pragma unroll
        for (int i = 0; i < kFragments; ++i) a_reader.read(rows[i], stage, i, k);
#pragma unroll
        for (int j = 0; j < kFragments; ++j) {
          Fragment columns;
          b_reader.read(columns, stage + b_offset, j, k);
#pragma unroll
          for (int i = 0; i < kFragments; ++i) sums[i][j].mma<Instructions>(rows[i], columns);
          if (sums_x) sums[kFragments][j].mma<Instructions>(ones, columns);
        }
      }
#pragma unroll
      for (int i = 0; i <= kFragments; ++i) {
#pragma unroll
        for (int j = 0; j < kFragments; ++j) add_to(totals[i][j], sums[i][j]);
      }
    }

    float* out = split_at(splits, static_cast<int>(blockIdx.y), channels);
#pragma unroll
    for (int group = 0; group < kWarpSide / kGroup; ++group) {
      const int column = across * kGramTile + warp_column + group * kGroup + lane_index() % 4 * 2;
      if (column >= channels) continue;
      const auto store = [&](int row, const Accumulator& total, int half) {
        const float(&values)[4] = total.values[group % 2];
        *reinterpret_cast<float2*>(out + (row * channels + column)) = {values[2 * half],
                                                                       values[2 * half + 1]};
      };
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        const int row = down * kGramTile + warp_row + i * 8 + lane_index() / 4;
        if (row < channels) store(row, totals[i / 2][group / 2], i % 2);
      }
      if (sums_x && lane_index() < 4) store(channels, totals[kFragments][group / 2], 0);
    }
  } else {
    ptx::trap();
  }
}

// For fp32, with no attempt at speed: a thread has one value of a split.
__global__ void __launch_bounds__(kSweepThreads, kPlainGradientBlock.blocks_by_registers)
    gram_plain_kernel(const GramPlan plan, const float* x, double* splits) {
  const int channels = plan.rows.channels();
  const int index = static_cast<int>(blockIdx.x) * kSweepThreads + thread_index();
  const int row = index / channels;
  const int column = index % channels;
  if (row > channels || (row < channels && row > column)) return;
  const int share = divide_up(plan.pixels, plan.splits);
  const int first = static_cast<int>(blockIdx.y) * share;
  double sum = 0;
#pragma unroll 1
  for (int pixel = first; pixel < min(plan.pixels, first + share); ++pixel) {
    const float* values = x + plan.rows.offset(pixel);
    sum += (row < channels ? double{values[row]} : 1.0) * values[column];
  }
  split_at(splits, static_cast<int>(blockIdx.y), channels)[index] = sum;
}

constexpr int kMostCentreWarps = 32;
constexpr int kSplitsInFlight = 4;

struct CentreSums {
  double product;
  double row;
  double column;
};

// A block has 32 values of row blockIdx.y of C, and their mirror images. Its warps share the
// splits.
template <class Part>
__global__ void __launch_bounds__(kMostCentreWarps* kWarpSize, 1)
    centre_gram_kernel(const Part* splits, int split_count, int channels, double inverse_count,
                       float* centred, double* means) {
  const int warps = static_cast<int>(blockDim.x) / kWarpSize;
  const int row = static_cast<int>(blockIdx.y);
  const int column = static_cast<int>(blockIdx.x) * kWarpSize + lane_index();
  if (static_cast<int>(blockIdx.x) < row / kWarpSize) return;
  const bool exists = column >= row && column < channels;
  CentreSums sums{};
  if (exists) {
#pragma unroll kSplitsInFlight
    for (int split = warp_index(); split < split_count; split += warps) {
      const Part* part = split_at(splits, split, channels);
      sums.product += part[row * channels + column];
      sums.row += part[channels * channels + row];
      sums.column += part[channels * channels + column];
    }
  }
  ptx::store_shared(thread_index() * sizeof(CentreSums), sums);
  __syncthreads();
  if (warp_index() != 0 || !exists) return;
  for (int warp = 1; warp < warps; ++warp) {
    const auto other =
        ptx::load_shared<CentreSums>((warp * kWarpSize + lane_index()) * sizeof(CentreSums));
    sums = {sums.product + other.product, sums.row + other.row, sums.column + other.column};
  }
  const double mean = sums.column * inverse_count;
  const auto value = static_cast<float>(sums.product - sums.row * mean);
  centred[row * channels + column] = value;
  centred[column * channels + row] = value;
  if (row == 0) means[column] = mean;
}

constexpr int kBlockFilters = 8;
constexpr int kWeightsOffset = kBlockSumBytes<double, 2 * kBlockFilters>;

// A block has eight filters, and a thread one channel.
template <class Element>
__global__ void __launch_bounds__(kMostFusedChannels)
    filter_sums_kernel(const Element* weights, const float* centred, int channels, int filters,
                       double count, double* means, float* comoments, double* sums) {
  const int first = static_cast<int>(blockIdx.x) * kBlockFilters;
  const int channel = thread_index();
  Group own = {};
  if (channel < channels) {
#pragma unroll
    for (int i = 0; i < kBlockFilters; ++i)
      own[i] = load_one(weights + ((first + i) * channels + channel));
    ptx::store_shared(kWeightsOffset + channel * sizeof(Group), own);
  }
  __syncthreads();
  double totals[2 * kBlockFilters] = {};
  if (channel < channels) {
    Group products = {};
#pragma unroll 2
    for (int rows = 0; rows < channels; rows += kGroup) {
#pragma unroll
      for (int row = 0; row < kGroup; ++row) {
        const float value = centred[(rows + row) * channels + channel];
        const auto column = ptx::load_shared<Group>(kWeightsOffset + (rows + row) * sizeof(Group));
#pragma unroll
        for (int i = 0; i < kBlockFilters; ++i) products[i] += column[i] * value;
      }
    }
#pragma unroll
    for (int i = 0; i < kBlockFilters; ++i) {
      comoments[(first + i) * channels + channel] = products[i];
      totals[i] = own[i] * means[channel];
      totals[kBlockFilters + i] = own[i] * products[i];
    }
  }
  sum_over_block(totals);
  if (thread_index() != 0) return;
#pragma unroll
  for (int i = 0; i < kBlockFilters; ++i) {
    const double mean = totals[i];
    means[channels + first + i] = mean;
    sums[first + i] = count * mean;
    sums[filters + first + i] = totals[kBlockFilters + i] + count * mean * mean;
  }
}

template <class Part>
void centre(const Queue& queue, const GramPlan& plan, const Part* splits, float* centred,
            double* means) {
  const int channels = plan.rows.channels();
  const int threads =
      std::clamp(divide_up(plan.splits, kSplitsInFlight), 2, kMostCentreWarps) * kWarpSize;
  launch<centre_gram_kernel<Part>>(queue,
                                   {dim3(divide_up(channels, kWarpSize), channels), threads,
                                    threads * static_cast<int>(sizeof(CentreSums))},
                                   splits, plan.splits, channels, 1.0 / plan.pixels, centred,
                                   means);
}

}  // namespace

void prepare(Queue& queue, const FusedNormSums& op) {
  queue.reserve_scratch(plan_gram(queue.target(), op.input.shape).scratch_bytes);
}

void enqueue(Queue& queue, const FusedNormSums& op) {
  const GramPlan plan = plan_gram(queue.target(), op.input.shape);
  const dim3 grid(plan.blocks, plan.splits);
  std::byte* scratch = queue.scratch(plan.scratch_bytes);
  auto* centred = reinterpret_cast<float*>(scratch + plan.splits_bytes);
  double* means = op.moments.means.data();
  if (op.input.x.type == DType::kF32) {
    auto* splits = reinterpret_cast<double*>(scratch);
    launch<gram_plain_kernel>(queue, {grid, kSweepThreads}, plan, op.input.x.as<const float>(),
                              splits);
    centre(queue, plan, splits, centred, means);
  } else {
    auto* splits = reinterpret_cast<float*>(scratch);
    with_instructions(queue.target(), [&](auto instructions) {
      using Element = typename decltype(instructions)::Element;
      launch<gram_kernel<decltype(instructions), Element>>(
          queue, {grid, kTileThreads, gram_block(queue.target().turing()).shared_bytes}, plan,
          op.input.x.as<const Element>(), splits);
    });
    centre(queue, plan, splits, centred, means);
  }

  const int channels = op.input.shape.input.c;
  const int filters = op.input.shape.filters;
  const Launch size{dim3(filters / kBlockFilters), divide_up(channels, kWarpSize) * kWarpSize,
                    kWeightsOffset + channels * static_cast<int>(sizeof(Group))};
  with_element(op.input.weights.type, [&](auto element) {
    using Element = decltype(element);
    launch<filter_sums_kernel<Element>>(queue, size, op.input.weights.as<const Element>(), centred,
                                        channels, filters, static_cast<double>(plan.pixels), means,
                                        op.moments.comoments.data(), op.sums.data());
  });
}

}  // namespace simclr::cuda
