// Grids and scratch sizes of the fused 1x1 convolution and batch norm. Plain arithmetic, without
// CUDA.
#pragma once

#include "kernels/cuda/conv/plan.h"

namespace simclr::cuda {

// The pixels that a 1x1 filter reads, as the rows of a matrix.
class PixelRows {
 public:
  PixelRows() = default;
  explicit PixelRows(const ConvShape& shape)
      : channels_(shape.input.c),
        stride_(shape.stride),
        input_(shape.input.h, shape.input.w),
        output_(shape.output().h, shape.output().w) {}

  SIMCLR_HOST_DEVICE int channels() const { return channels_; }
  // The input pixel under an output pixel.
  SIMCLR_HOST_DEVICE int pixel(int row) const {
    if (stride_ == 1) return row;
    const Pixel at = output_.pixel(row);
    return input_.index(at.image, at.row * stride_, at.column * stride_);
  }
  SIMCLR_HOST_DEVICE int64_t offset(int row) const { return int64_t{pixel(row)} * channels_; }

 private:
  int channels_ = 0;
  int stride_ = 1;
  PixelGrid input_;
  PixelGrid output_;
};

// ---- The Gram matrix x' x ----

inline constexpr int kGramTile = 64;  // channels along each side of a block, and pixels of a step

// Two stages of two tiles. A T4 has shared memory for only two blocks, so they get more registers.
SIMCLR_HOST_DEVICE constexpr BlockNeeds gram_block(bool turing) {
  return {kTileThreads, 4 * kGramTile * kGramTile * sizeof(Half), turing ? 2 : 3};
}

// A split is the sums of x x' as a square matrix, and then one more row with the sums of x. Of the
// matrix, it has only the tiles on and above the diagonal.
struct GramPlan {
  PixelRows rows;
  int pixels = 0;
  int blocks = 0;  // of each split
  int splits = 0;
  size_t splits_bytes = 0;  // scratch starts with the splits, and their centred sum follows
  size_t scratch_bytes = 0;
};

GramPlan plan_gram(const Target& target, const ConvShape& shape);

// ---- The products that make the output and the input gradient ----

struct ProductPlan {
  int pixels = 0;
  int channels = 0;  // of the result
  TileKind tile = TileKind::k128x64;
  int column_tiles = 0;
  int parts = 0;  // tiles of pixels; in fp32, the blocks down of `sweep`
  Sweep sweep;
};

// `size_k` is that of all terms together.
ProductPlan plan_product(const Target& target, Shape out, int size_k);

}  // namespace simclr::cuda
