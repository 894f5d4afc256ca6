// The fp32 matrix product, without tensor cores. A block makes 128 x 64 of c, and a thread 8 x 8 of
// that, as four squares. Each step stages eight values of k in shared memory, with k as the slow
// axis, while the next step's values are on their way to registers.
//
// The sum over k is cut into pieces of a fixed length, whose sums are added in order. A block
// either takes all pieces and adds them up in c, or, if that would leave the GPU idle, takes one
// and leaves the adding to a second launch. Both give the same bits, so no row depends on how many
// others there are.
#include "kernels/cuda/group.cuh"
#include "kernels/cuda/launch.cuh"

namespace simclr::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kHeight = 128;
constexpr int kWidth = 64;
constexpr int kStep = 8;
constexpr int kPiece = 512;

// In floats. With these pitches, lines that are four values of k apart lie 16 banks apart.
constexpr int kPitchA = kHeight + 4;
constexpr int kPitchB = kWidth + 4;
constexpr uint32_t kOffsetB = kStep * kPitchA * sizeof(float);
constexpr uint32_t kStageBytes = kOffsetB + kStep * kPitchB * sizeof(float);

// What lies outside the matrix reads as zero. The column is a multiple of 4.
SIMCLR_DEVICE float4 load_inside(const Matrix& matrix, int row, int column) {
  const int left = row < matrix.rows ? matrix.columns - column : 0;
  if (left <= 0) return {};
  const float* from = matrix.data + row * matrix.stride + column;
  if (left >= 4) return load_four(from);
  return {from[0], left > 1 ? from[1] : 0.0F, left > 2 ? from[2] : 0.0F, 0.0F};
}

SIMCLR_DEVICE void store_inside(const Matrix& matrix, int row, int column, float4 values) {
  const int left = row < matrix.rows ? matrix.columns - column : 0;
  if (left <= 0) return;
  float* to = matrix.data + row * matrix.stride + column;
  if (left >= 4) return store_four(to, values);
  to[0] = values.x;
  if (left > 1) to[1] = values.y;
  if (left > 2) to[2] = values.z;
}

SIMCLR_DEVICE float4 times(float4 values, float factor) {
  return {values.x * factor, values.y * factor, values.z * factor, values.w * factor};
}

// A thread's share of one step's operands, between global and shared memory.
class Loader {
 public:
  SIMCLR_DEVICE void fetch(const MatrixProduct& op, int top, int left, int k) {
    upper_ = load_inside(op.a, top + line(), k + first_k());
    lower_ = load_inside(op.a, top + kHeight / 2 + line(), k + first_k());
    b_ = load_inside(op.b, op.transposes_b ? left + line() : k + own_k(),
                     op.transposes_b ? k + first_k() : left + first_column());
  }

  SIMCLR_DEVICE void stage(uint32_t start, bool transposes_b) const {
    store_transposed(start, kPitchA, upper_);
    store_transposed(start + kHeight / 2 * sizeof(float), kPitchA, lower_);
    if (transposes_b) return store_transposed(start + kOffsetB, kPitchB, b_);
    ptx::store_shared(start + kOffsetB + (own_k() * kPitchB + first_column()) * sizeof(float), b_);
  }

 private:
  // Where k runs along a matrix's rows, a thread has four values of k in one of 64 lines.
  static SIMCLR_DEVICE int line() { return thread_index() / 2; }
  static SIMCLR_DEVICE int first_k() { return thread_index() % 2 * 4; }
  // Otherwise it has four columns at one k.
  static SIMCLR_DEVICE int own_k() { return thread_index() / (kWidth / 4); }
  static SIMCLR_DEVICE int first_column() { return thread_index() % (kWidth / 4) * 4; }

  static SIMCLR_DEVICE void store_transposed(uint32_t start, int pitch, float4 values) {
    const auto at = [&](int i) {
      return start + ((first_k() + i) * pitch + line()) * sizeof(float);
    };
    ptx::store_shared(at(0), values.x);
    ptx::store_shared(at(1), values.y);
    ptx::store_shared(at(2), values.z);
    ptx::store_shared(at(3), values.w);
  }

  float4 upper_;
  float4 lower_;
  float4 b_;
};

// The corner of a thread's first square. Its others are half a tile further down and across.
SIMCLR_DEVICE int own_row() { return thread_index() / (kWidth / kGroup) * 4; }
SIMCLR_DEVICE int own_column() { return thread_index() % (kWidth / kGroup) * 4; }

SIMCLR_DEVICE void multiply_step(uint32_t stage, Group (&sums)[kGroup]) {
  const auto halves = [](uint32_t start, int first, int side) {
    return join(ptx::load_shared<float4>(start + first * sizeof(float)),
                ptx::load_shared<float4>(start + (first + side / 2) * sizeof(float)));
  };
#pragma unroll
  for (int k = 0; k < kStep; ++k) {
    const Group a = halves(stage, k * kPitchA + own_row(), kHeight);
    const Group b = halves(stage + kOffsetB, k * kPitchB + own_column(), kWidth);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
#pragma unroll
      for (int j = 0; j < kGroup; ++j) sums[i][j] += a[i] * b[j];
    }
  }
}

// Layer z of the grid takes `length` values of k, and has a c of its own, below the last layer's.
__global__ void __launch_bounds__(kThreads, 3)
    matrix_product_kernel(const MatrixProduct op, int length) {
  const int top = static_cast<int>(blockIdx.y) * kHeight;
  const int left = static_cast<int>(blockIdx.x) * kWidth;
  const int first = static_cast<int>(blockIdx.z) * length;
  const int end = min(first + length, op.a.columns);
  Matrix c = op.c;
  c.data += int64_t{blockIdx.z} * c.rows * c.stride;

  Loader loader;
  loader.fetch(op, top, left, first);
  for (int piece = first; piece < end; piece += kPiece) {
    Group sums[kGroup] = {};
    const int piece_end = min(piece + kPiece, end);
#pragma unroll 1
    for (int k = piece; k < piece_end; k += kStep) {
      // A stage is refilled two steps later, when all threads have passed the barrier in between.
      const uint32_t stage = k / kStep % 2 * kStageBytes;
      loader.stage(stage, op.transposes_b);
      __syncthreads();
      if (k + kStep < end) loader.fetch(op, top, left, k + kStep);
      multiply_step(stage, sums);
    }
    const float scale = piece_end == end ? op.scale : 1.0F;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const int row = top + own_row() + i % 4 + i / 4 * (kHeight / 2);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int column = left + own_column() + half * (kWidth / 2);
        float4 sum = sums[i].half(half);
        if (piece != first) add_to(sum, load_inside(c, row, column));
        store_inside(c, row, column, times(sum, scale));
      }
    }
  }
}

// `parts` is the first piece's matrix. A thread takes four columns of one row.
__global__ void __launch_bounds__(kThreads)
    add_pieces_kernel(Matrix parts, int pieces, float scale, const Matrix c) {
  const int row = static_cast<int>(blockIdx.x);
  const int column = (static_cast<int>(blockIdx.y) * kThreads + thread_index()) * 4;
  float4 sum = load_inside(parts, row, column);
#pragma unroll 4
  for (int piece = 1; piece < pieces; ++piece) {
    parts.data += parts.rows * parts.stride;
    add_to(sum, load_inside(parts, row, column));
  }
  store_inside(c, row, column, times(sum, scale));
}

struct ProductPlan {
  dim3 grid;
  int part_stride = 0;
  size_t scratch_bytes = 0;  // none unless the pieces have blocks of their own
};

ProductPlan plan_product(const Target& target, const MatrixProduct& op) {
  constexpr size_t kMostScratchBytes = size_t{128} << 20;
  const int across = divide_up(op.c.columns, kWidth);
  const int down = divide_up(op.c.rows, kHeight);
  const int pieces = divide_up(op.a.columns, kPiece);
  const int stride = divide_up(op.c.columns, 4) * 4;
  const size_t bytes = sizeof(float) * pieces * op.c.rows * stride;
  const bool is_full = int64_t{across} * down > 3 * target.multiprocessors;
  if (pieces == 1 || is_full || bytes > kMostScratchBytes) return {dim3(across, down)};
  return {dim3(across, down, pieces), stride, bytes};
}

}  // namespace

void prepare(Queue& queue, const MatrixProduct& op) {
  queue.reserve_scratch(plan_product(queue.target(), op).scratch_bytes);
}

void enqueue(Queue& queue, const MatrixProduct& op) {
  const ProductPlan plan = plan_product(queue.target(), op);
  const Launch tiles{plan.grid, kThreads, 2 * kStageBytes};
  if (plan.scratch_bytes == 0) return launch<matrix_product_kernel>(queue, tiles, op, op.a.columns);
  const Matrix parts{queue.scratch<float>(plan.scratch_bytes), op.c.rows, op.c.columns,
                     plan.part_stride};
  launch<matrix_product_kernel>(queue, tiles, MatrixProduct{op.a, op.b, op.transposes_b, 1, parts},
                                kPiece);
  launch<add_pieces_kernel>(queue,
                            {dim3(op.c.rows, divide_up(op.c.columns, 4 * kThreads)), kThreads},
                            parts, static_cast<int>(plan.grid.z), op.scale, op.c);
}

}  // namespace simclr::cuda
