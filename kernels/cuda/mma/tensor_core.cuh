// The building blocks of the tensor-core kernels: swizzled tiles in shared memory, the copies that
// fill them, the fragments read from them, and the epilogue's staging of accumulators.
//
// A chunk is 16 bytes. A fragment is a 16x16 piece of an operand, spread over a warp. As in BLAS,
// A is M x K and B is K x N.
#pragma once

#include "kernels/cuda/group.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/plan.h"

namespace simclr::cuda {

inline constexpr int kTileWarps = kTileThreads / kWarpSize;
inline constexpr int kChunkBytes = 16;
inline constexpr int kFragmentSide = 16;

using Fragment = uint32_t[4];

// The two instruction sets, each with the type of its operands. Turing has only fp16.
template <class ElementType>
struct Ampere {
  using Element = ElementType;
  static constexpr bool kHasCpAsync = true;
  static constexpr bool kCompiled = ptx::kHasAmpere;

  template <class Input>
  static SIMCLR_DEVICE void mma(float (&sum)[4], const Fragment& a, uint32_t b0, uint32_t b1) {
    ptx::mma_m16n8k16(Input{}, sum, a, b0, b1);
  }
};

struct Turing {
  using Element = Half;
  static constexpr bool kHasCpAsync = false;
  static constexpr bool kCompiled = true;

  template <class Input>
  static SIMCLR_DEVICE void mma(float (&sum)[4], const Fragment& a, uint32_t b0, uint32_t b1) {
    ptx::mma_m16n8k8(Input{}, sum, a[0], a[1], b0);
    ptx::mma_m16n8k8(Input{}, sum, a[2], a[3], b1);
  }
};

// For operands that are fp16 at every precision.
template <class Visit>
void with_fp16_instructions(const Target& target, const Visit& visit) {
  if (target.turing()) return visit(Turing{});
  visit(Ampere<Half>{});
}

// For operands of the target's 16-bit activation type.
template <class Visit>
void with_instructions(const Target& target, const Visit& visit) {
  if (target.type == DType::kBF16) return visit(Ampere<Bf16>{});
  with_fp16_instructions(target, visit);
}

// A 16x16 piece of a product. With g = lane / 4 and t = lane % 4, values[h][i] is at row
// g + 8 (i / 2) and column 8 h + 2 t + i % 2.
struct Accumulator {
  float values[2][4];

  template <class Instructions, class Input = typename Instructions::Element>
  SIMCLR_DEVICE void mma(const Fragment& a, const Fragment& b) {
    Instructions::template mma<Input>(values[0], a, b[0], b[1]);
    Instructions::template mma<Input>(values[1], a, b[2], b[3]);
  }
};

// Rows of chunks, permuted within each row so that a chunk column of any eight neighbouring rows,
// which is what ldmatrix reads at once, covers all banks.
template <int kRowCount, int kChunkCount, int kThreads = kTileThreads>
struct SharedTile {
  static_assert(kChunkCount == 4 || kChunkCount == 8 || kChunkCount == 16);
  static constexpr int kRows = kRowCount;
  static constexpr int kChunks = kChunkCount;
  static constexpr int kRowBytes = kChunks * kChunkBytes;
  static constexpr int kBytes = kRows * kChunks * kChunkBytes;

  static SIMCLR_DEVICE uint32_t offset(int row, int chunk) {
    const int permutation = kChunks == 4 ? row >> 1 & 3 : row & 7;
    return row * kRowBytes + (chunk ^ permutation) * kChunkBytes;
  }

  // When a block of kThreads fills the tile, a thread copies one chunk column in kPasses rows.
  static constexpr int kRowsPerPass = kThreads / kChunks;
  static constexpr int kPasses = kRows / kRowsPerPass;
  static_assert(kRowsPerPass % 8 == 0 && kRows % kRowsPerPass == 0);

  static SIMCLR_DEVICE int own_chunk() { return static_cast<int>(threadIdx.x % kChunks); }
  static SIMCLR_DEVICE int own_row(int pass) {
    return static_cast<int>(threadIdx.x / kChunks) + pass * kRowsPerPass;
  }
  static SIMCLR_DEVICE uint32_t own_offset(int pass) {
    return offset(own_row(0), own_chunk()) + pass * kRowsPerPass * kRowBytes;
  }
};

// A chunk in global memory, or zeros. The address of an absent one may be anything.
struct Source {
  const void* address;
  bool present;

  SIMCLR_DEVICE uint4 fetch() const {
    return present ? *static_cast<const uint4*>(address) : uint4{};
  }
};

// `source` maps a pass to its Source, here and below.
template <class Tile, class SourceOfPass>
SIMCLR_DEVICE void start_tile_copy(uint32_t tile, const SourceOfPass& source) {
#pragma unroll
  for (int pass = 0; pass < Tile::kPasses; ++pass) {
    const Source chunk = source(pass);
    ptx::cp_async(tile + Tile::own_offset(pass), chunk.address, chunk.present);
  }
}

// A copy by way of registers: work between fetch() and store() hides the latency.
template <class Tile>
struct StagedTile {
  uint4 chunks[Tile::kPasses];

  template <class SourceOfPass>
  SIMCLR_DEVICE void fetch(const SourceOfPass& source) {
#pragma unroll
    for (int pass = 0; pass < Tile::kPasses; ++pass) chunks[pass] = source(pass).fetch();
  }
  SIMCLR_DEVICE void store(uint32_t tile) const {
#pragma unroll
    for (int pass = 0; pass < Tile::kPasses; ++pass) {
      ptx::store_shared(tile + Tile::own_offset(pass), chunks[pass]);
    }
  }
};

enum class Operand : uint8_t { kA, kB };
enum class Major : uint8_t { kK, kMN };  // the dimension that is contiguous in a tile

template <class Tile, Operand kOperand, Major kMajor>
class FragmentReader {
 public:
  // `first`, along M or N, is a multiple of the power of two that the warp spans there.
  SIMCLR_DEVICE explicit FragmentReader(int first) {
    const int matrix = lane_index() / 8;
    const int mn_half = kOperand == Operand::kA ? matrix % 2 : matrix / 2;
    const int k_half = kOperand == Operand::kA ? matrix / 2 : matrix % 2;
    offset_ = kMajor == Major::kK
                  ? Tile::offset(first + mn_half * 8 + lane_index() % 8, k_half)
                  : Tile::offset(k_half * 8 + lane_index() % 8, first / kGroup + mn_half);
  }

  // `mn` and `k` count fragments.
  SIMCLR_DEVICE void read(Fragment& fragment, uint32_t tile, int mn, int k) const {
    const int down = kMajor == Major::kK ? mn : k;
    const int across = kMajor == Major::kK ? k : mn;
    ptx::ldmatrix_x4<kMajor == Major::kMN>(fragment, tile + (offset_ ^ across * 2 * kChunkBytes) +
                                                         down * kFragmentSide * Tile::kRowBytes);
  }

 private:
  uint32_t offset_;
};

// Turns 16 x 64 accumulators into groups, through shared memory that belongs to one warp. In pass
// p a lane gets group lane % 8 of row 4 p + lane / 8, so that a warp stores whole 128-byte lines.
class EpilogueTile {
 public:
  static constexpr int kColumns = 64;
  static constexpr int kAccumulators = kColumns / kFragmentSide;
  static constexpr int kPasses = 4;
  static constexpr int kRowBytes = (kColumns + 8) * sizeof(float);  // rows start 8 banks apart
  static constexpr int kBlockBytes = kTileWarps * kFragmentSide * kRowBytes;

  SIMCLR_DEVICE explicit EpilogueTile(uint32_t shared)
      : start_(shared + warp_index() * kFragmentSide * kRowBytes) {}

  static SIMCLR_DEVICE int own_group() { return lane_index() % 8; }
  static SIMCLR_DEVICE int own_row(int pass) { return pass * 4 + lane_index() / 8; }

  SIMCLR_DEVICE void write(const Accumulator* accumulators) const {
    __syncwarp();
#pragma unroll
    for (int group = 0; group < kColumns / kGroup; ++group) {
      const float(&values)[4] = accumulators[group / 2].values[group % 2];
      const int row = lane_index() / 4;
      const int column = lane_index() % 4 * 2;
      ptx::store_shared(offset(row, group, column), float2{values[0], values[1]});
      ptx::store_shared(offset(row + 8, group, column), float2{values[2], values[3]});
    }
    __syncwarp();
  }

  SIMCLR_DEVICE Group read(int pass) const {
    return join(ptx::load_shared<float4>(offset(own_row(pass), own_group(), 0)),
                ptx::load_shared<float4>(offset(own_row(pass), own_group(), 4)));
  }

 private:
  // The last four groups swap their halves, so that eight lanes read from all banks.
  SIMCLR_DEVICE uint32_t offset(int row, int group, int column) const {
    return start_ + row * kRowBytes + (group * kGroup + (column ^ (group & 4))) * sizeof(float);
  }

  uint32_t start_;
};

}  // namespace simclr::cuda
