// The main loop of attention on tensor cores.
//
// A warp owns a strip of 16 rows, which are its A operands. All rows of two other tensors pass
// through shared memory in tiles, and are the block's B operands. Shared memory holds each warp's
// strips and then the stages of that pipeline. Rows past the last token and columns past the head
// size are zeros, and work stops at the first multiple of 16 rows that covers the tokens.
#pragma once

#include <type_traits>

#include "kernels/cuda/attention/head.cuh"
#include "kernels/cuda/mma/tensor_core.cuh"

namespace simclr::cuda {

static_assert(kStripRows == kFragmentSide);

inline constexpr float kToBase2 = 1.4426950408889634F;

// The four lanes of a quad hold the same two rows of an accumulator.
SIMCLR_DEVICE float sum_over_quad(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

// A thread's eight values of an accumulator, numbered as they are stored.
SIMCLR_DEVICE float& value_at(Accumulator& sum, int i) { return sum.values[i / 4][i % 4]; }
SIMCLR_DEVICE int row_half_of(int i) { return i / 2 % 2; }
SIMCLR_DEVICE int column_of(int i) { return i / 4 * kGroup + lane_index() % 4 * 2 + i % 2; }
// column_of(i) >= count, as one number against eight constants.
SIMCLR_DEVICE bool is_past(int i, int count) {
  return i / 4 * kGroup + i % 2 >= count - column_of(0);
}

// Reads each fragment before the products of the one before it, which hides ldmatrix's latency.
template <int kCount, class Read, class Use>
SIMCLR_DEVICE void read_ahead(const Read& read, const Use& use) {
  Fragment fragments[2];
  read(fragments[0], 0);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i + 1 < kCount) read(fragments[(i + 1) % 2], i + 1);
    use(fragments[i % 2], i);
  }
}

template <class InstructionSet, AttentionPass kPass, int kHeadSize>
class AttentionMainloop {
  static constexpr AttentionTiling kTiling =
      attention_tiling(kPass, kHeadSize, !InstructionSet::kHasCpAsync);

 public:
  using Instructions = InstructionSet;
  using Element = typename Instructions::Element;
  using Rows = HeadRows<const Element>;
  static constexpr int kMostThreads = kTiling.most_warps * kWarpSize;
  static constexpr int kResident = kTiling.blocks_by_registers;
  static constexpr int kTileRows = kTiling.tile_rows;
  static constexpr int kDepth = kHeadSize / kFragmentSide;  // fragments in a row
  using Tile = SharedTile<kTileRows, kHeadSize / kGroup>;
  static constexpr int kStripBytes = kTiling.strip_bytes;

  // Offsets in a stage, where the tile of `first` is at 0.
  static constexpr int kSecondTile = Tile::kBytes;
  static constexpr int kTerms = 2 * Tile::kBytes;

  // `terms` pass through the pipeline with the tiles, in the pass for dk and dv.
  SIMCLR_DEVICE AttentionMainloop(const AttentionProblem& problem, const Head& head, Rows first,
                                  Rows second, const QueryTerms* terms = nullptr)
      : problem_(problem),
        first_(first),
        second_(second),
        terms_(terms),
        first_row_((head.block() * warps() + warp_index()) * kStripRows) {}

  // A spare warp of a head's last block only helps to copy.
  SIMCLR_DEVICE bool has_rows() const { return first_row_ < problem_.tokens; }
  // This thread's two rows of an accumulator.
  SIMCLR_DEVICE int own_row(int half) const { return first_row_ + lane_index() / 4 + 8 * half; }
  static SIMCLR_DEVICE uint32_t strip(int which) {
    return (warp_index() * kStrips + which) * kStripBytes;
  }

  // ---- The pipeline, in the order of the calls ----

  SIMCLR_DEVICE void start_strip_copy(int which, Rows rows) const {
    const int chunk = lane_index() % Tile::kChunks;
#pragma unroll
    for (int pass = 0; pass < kStripPasses; ++pass) {
      const int row = strip_row(pass);
      copy(strip(which) + Tile::offset(row, chunk), source(rows, first_row_ + row, chunk));
    }
  }

  SIMCLR_DEVICE void fill_pipeline() const {
    commit();
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) start_tile(stage, stage * kTileRows);
  }

  static SIMCLR_DEVICE void wait_for_strips() {
    wait<kStages - 1>();
    __syncwarp();
  }

  // Calls visit(stage, rows) with each tile's offset in shared memory and its number of tokens.
  // The one barrier publishes this tile, and frees the stage of the one before it.
  template <class Visit>
  SIMCLR_DEVICE void for_each_tile(const Visit& visit) const {
    int stage = 0;
#pragma unroll 1
    for (int row = 0; row < problem_.tokens; row += kTileRows) {
      wait<kStages - 2>();
      __syncthreads();
      start_tile(stage == 0 ? kStages - 1 : stage - 1, row + (kStages - 1) * kTileRows);
      if (has_rows()) visit(stage_start(stage), min(kTileRows, problem_.tokens - row));
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
  }

  // Stores the sums times their row's factor. They pass through the warp's strip, so that it writes
  // whole lines.
  SIMCLR_DEVICE void store(int which, const Accumulator (&sums)[kDepth], const float (&factors)[2],
                           HeadRows<Element> rows) const {
    if constexpr (!kHoldsStrips) __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float* pair = &sums[chunk / 2].values[chunk % 2][2 * half];
        const uint32_t offset = Tile::offset(lane_index() / 4 + 8 * half, chunk);
        ptx::store_shared(strip(which) + offset + lane_index() % 4 * sizeof(uint32_t),
                          ptx::pack(Element{}, pair[0] * factors[half], pair[1] * factors[half]));
      }
    }
    __syncwarp();
    const int chunk = lane_index() % Tile::kChunks;
    // Unrolled, this would keep the addresses of the strip's copy in registers all the way.
#pragma unroll 1
    for (int pass = 0; pass < kStripPasses; ++pass) {
      const int row = strip_row(pass);
      if (!exists(first_row_ + row, chunk)) continue;
      *reinterpret_cast<uint4*>(rows.at(first_row_ + row, chunk * kGroup)) =
          ptx::load_shared<uint4>(strip(which) + Tile::offset(row, chunk));
    }
  }

  SIMCLR_DEVICE Source source(Rows rows, int row, int chunk) const {
    return {rows.at(row, chunk * kGroup), exists(row, chunk)};
  }

  // ---- Products. `rows` is the offset in shared memory of 16 rows of a tile. ----

  // The sums of dk and dv of the widest heads leave no registers for the strips.
  static constexpr bool kHoldsStrips =
      kPass != AttentionPass::kKeyValueGradient || kHeadSize < kLargestHeadSize;

  class StripOperand {
   public:
    SIMCLR_DEVICE explicit StripOperand(int which) : strip_(strip(which)) {
      if constexpr (kHoldsStrips) {
#pragma unroll
        for (int k = 0; k < kDepth; ++k) read<Operand::kA, Major::kK>(fragments_[k], strip_, k);
      }
    }

    // Adds the product of the strip's fragment `k` and `b`.
    SIMCLR_DEVICE void multiply(Accumulator& sum, int k, const Fragment& b) {
      Fragment& a = fragments_[kHoldsStrips ? k : 0];
      if constexpr (!kHoldsStrips) read<Operand::kA, Major::kK>(a, strip_, k);
      sum.mma<Instructions>(a, b);
    }

   private:
    uint32_t strip_;
    Fragment fragments_[kHoldsStrips ? kDepth : 1];
  };

  // For strip * rows^T with kCount sets of rows that are kStride bytes apart: calls
  // use(set, k, fragment). The sets alternate, so that successive products are independent.
  template <int kCount, int kStride, class Use>
  static SIMCLR_DEVICE void for_each_transposed(uint32_t rows, const Use& use) {
    read_ahead<kCount * kDepth>(
        [&](Fragment& b, int i) {
          read<Operand::kB, Major::kK>(b, rows + i % kCount * kStride, i / kCount);
        },
        [&](const Fragment& b, int i) { use(i % kCount, i / kCount, b); });
  }

  // sums += weights * rows, with the weights rounded to 16 bits. An accumulator already has the
  // layout of an A operand.
  static SIMCLR_DEVICE void accumulate(Accumulator (&sums)[kDepth], const Accumulator& weights,
                                       uint32_t rows) {
    Fragment a;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const float* pair = &weights.values[word / 2][word % 2 * 2];
      a[word] = ptx::pack(Element{}, pair[0], pair[1]);
    }
    read_ahead<kDepth>([&](Fragment& b, int i) { read<Operand::kB, Major::kMN>(b, rows, i); },
                       [&](const Fragment& b, int i) { sums[i].template mma<Instructions>(a, b); });
  }

 private:
  static constexpr int kStrips = kTiling.strips;
  static constexpr int kStages = kTiling.stages;
  static constexpr int kStageBytes = kTiling.stage_bytes;
  static constexpr int kRowsPerWarp = kWarpSize / Tile::kChunks;  // in one pass of a copy
  static constexpr int kStripPasses = kStripRows / kRowsPerWarp;

  static SIMCLR_DEVICE int warps() { return static_cast<int>(blockDim.x / kWarpSize); }
  static SIMCLR_DEVICE int strip_row(int pass) {
    return pass * kRowsPerWarp + lane_index() / Tile::kChunks;
  }
  static SIMCLR_DEVICE uint32_t stage_start(int stage) {
    return warps() * kStrips * kStripBytes + stage * kStageBytes;
  }
  SIMCLR_DEVICE bool exists(int row, int chunk) const {
    return row < problem_.tokens && chunk * kGroup < problem_.head_size;
  }

  // The fragment `index` along 16 rows. The swizzle repeats every four fragments, so wider rows
  // need no further registers for addresses.
  template <Operand kOperand, Major kMajor>
  static SIMCLR_DEVICE void read(Fragment& fragment, uint32_t rows, int index) {
    constexpr int kPeriod = 4;
    const uint32_t start = rows + index / kPeriod * kPeriod * kFragmentSide * sizeof(Element);
    const int mn = kMajor == Major::kMN ? index % kPeriod : 0;
    const int k = kMajor == Major::kK ? index % kPeriod : 0;
    FragmentReader<Tile, kOperand, kMajor>(0).read(fragment, start, mn, k);
  }

  static SIMCLR_DEVICE void copy(uint32_t offset, const Source& chunk) {
    if constexpr (Instructions::kHasCpAsync) {
      ptx::cp_async(offset, chunk.address, chunk.present);
    } else {
      ptx::store_shared(offset, chunk.fetch());
    }
  }
  static SIMCLR_DEVICE void commit() {
    if constexpr (Instructions::kHasCpAsync) ptx::cp_async_commit();
  }
  template <int kPending>
  static SIMCLR_DEVICE void wait() {
    if constexpr (Instructions::kHasCpAsync) ptx::cp_async_wait<kPending>();
  }

  // Past the last tile this commits an empty group, which keeps the waits' counts constant.
  SIMCLR_DEVICE void start_tile(int stage, int first_row) const {
    const uint32_t start = stage_start(stage);
    const int rows = min(kTileRows, padded_tokens(problem_.tokens) - first_row);
    const int chunk = Tile::own_chunk();
#pragma unroll 1
    for (int row = Tile::own_row(0); row < rows; row += warps() * kRowsPerWarp) {
      const uint32_t offset = start + Tile::offset(row, chunk);
      copy(offset, source(first_, first_row + row, chunk));
      copy(offset + kSecondTile, source(second_, first_row + row, chunk));
    }
    if constexpr (kPass == AttentionPass::kKeyValueGradient) {
      constexpr int kTermsPerChunk = kChunkBytes / sizeof(QueryTerms);
      static_assert(kTileRows <= kWarpSize * kTermsPerChunk, "a block may be one warp");
      const int row = thread_index() * kTermsPerChunk;
      if (row < rows) {
        copy(start + kTerms + thread_index() * kChunkBytes, {terms_ + first_row + row, true});
      }
    }
    commit();
  }

  const AttentionProblem& problem_;
  Rows first_;
  Rows second_;
  const QueryTerms* terms_;
  int first_row_;  // of this warp's strips
};

// Calls `visit` with the target's instruction set and the compiled size of the shape's heads.
template <class Visit>
void with_attention_kernel(const Target& target, const AttentionShape& shape, const Visit& visit) {
  with_instructions(target, [&](auto instructions) {
    switch (padded_head_size(shape.head_size)) {
      case 32:
        return visit(instructions, std::integral_constant<int, 32>{});
      case 64:
        return visit(instructions, std::integral_constant<int, 64>{});
      default:
        return visit(instructions, std::integral_constant<int, kLargestHeadSize>{});
    }
  });
}

}  // namespace simclr::cuda
