// One block's tile of a linear layer or of its input gradient, on the mma.sync main loop:
//
//   out[row][column] = epilogue(sum over k of source[row][k] * weight)
//
// Blocks run through the column tiles first, so that those which read the same rows are in flight
// together. A warp's sums are pieces of 16 x 64, one below the other.
#pragma once

#include "kernels/cuda/linear/epilogue.cuh"
#include "kernels/cuda/linear/variants.h"
#include "kernels/cuda/mma/mainloop.cuh"

namespace simclr::cuda {

// One operand's chunks of each step. `extent` is the matrix's size along M or N, of which the tile
// starts at `first`.
template <class Tile, Major kMajor, class Element>
class MatrixLoader {
  static constexpr bool kIsKMajor = kMajor == Major::kK;

 public:
  SIMCLR_DEVICE MatrixLoader(const Element* matrix, int first, int extent, int depth)
      : stride_(kIsKMajor ? depth : extent) {
    const int row = (kIsKMajor ? first : 0) + Tile::own_row(0);
    const int column = (kIsKMajor ? 0 : first) + Tile::own_chunk() * kGroup;
    next_ = matrix + (int64_t{row} * stride_ + column);
    rows_left_ = (kIsKMajor ? extent : depth) - row;
    columns_left_ = stride_ - column;
  }

  SIMCLR_DEVICE Source chunk(int pass) const {
    const int row = pass * Tile::kRowsPerPass;
    return {next_ + row * stride_, row < rows_left_ && columns_left_ > 0};
  }

  SIMCLR_DEVICE void advance() {
    next_ += kIsKMajor ? kTileK : kTileK * stride_;
    (kIsKMajor ? columns_left_ : rows_left_) -= kTileK;
  }

 private:
  int stride_;
  const Element* next_;
  int rows_left_;
  int columns_left_;
};

template <class Mainloop, Major kWeightMajor>
struct LinearLoader {
  using Element = typename Mainloop::Instructions::Element;

  SIMCLR_DEVICE Source a(int pass) const { return source.chunk(pass); }
  SIMCLR_DEVICE Source b(int pass) const { return weights.chunk(pass); }
  SIMCLR_DEVICE void advance() {
    source.advance();
    weights.advance();
  }

  MatrixLoader<typename Mainloop::TileA, Major::kK, Element> source;
  MatrixLoader<typename Mainloop::TileB, kWeightMajor, Element> weights;
};

template <class Mainloop, class Epilogue>
class LinearTile {
  static_assert(Mainloop::kSharedBytes >= EpilogueTile::kBlockBytes);
  using Arguments = typename Epilogue::Arguments;

 public:
  SIMCLR_DEVICE LinearTile(const LinearPlan& plan, const Arguments& arguments)
      : plan_(plan),
        arguments_(arguments),
        first_row_(static_cast<int>(blockIdx.x / plan.column_tiles) * Mainloop::kRows),
        first_column_(static_cast<int>(blockIdx.x % plan.column_tiles) * Mainloop::kColumns) {}

  SIMCLR_DEVICE void compute() const {
    LinearLoader<Mainloop, Epilogue::kWeightMajor> loader{
        {arguments_.source, first_row_, plan_.rows, plan_.depth},
        {arguments_.weights, first_column_, plan_.columns, plan_.depth}};
    Mainloop mainloop;
    mainloop.run(loader, divide_up(plan_.depth, kTileK));
    prefetch();
    const EpilogueTile staging(0);
    // Unrolled, this would hold a copy of the GELU for each of a thread's 128 sums.
#pragma unroll 1
    for (int piece = 0; piece < Mainloop::kDown; ++piece) {
      write_piece(mainloop, staging, piece);
      store_piece(staging, piece);
    }
  }

 private:
  static SIMCLR_DEVICE int piece_row(int piece) {
    return Mainloop::first_warp_row() + piece * kFragmentSide;
  }

  SIMCLR_DEVICE int64_t offset(int row, int column) const {
    return int64_t{row} * plan_.columns + column;
  }

  // With this the epilogue waits for memory once, and not once for each piece. A piece's row of
  // floats is two lines of the cache.
  SIMCLR_DEVICE void prefetch() const {
    const auto* tensor = Epilogue::fetched_tensor(arguments_);
    if (tensor == nullptr) return;
#pragma unroll 1
    for (int piece = 0; piece < Mainloop::kDown; ++piece) {
      const int row = first_row_ + piece_row(piece) + lane_index() / 2;
      const int column = first_column_ + Mainloop::first_warp_column() +
                         lane_index() % 2 * EpilogueTile::kColumns / 2;
      if (row < plan_.rows && column < plan_.columns) {
        ptx::prefetch_to_l2(tensor + offset(row, column));
      }
    }
  }

  // Registers cannot be indexed at run time, so each piece has a branch.
  template <int kPiece = 0>
  static SIMCLR_DEVICE void write_piece(const Mainloop& mainloop, const EpilogueTile& staging,
                                        int piece) {
    if constexpr (kPiece + 1 < Mainloop::kDown) {
      if (piece != kPiece) return write_piece<kPiece + 1>(mainloop, staging, piece);
    }
    staging.write(mainloop.sums[kPiece]);
  }

  SIMCLR_DEVICE void store_piece(const EpilogueTile& staging, int piece) const {
    const int column =
        first_column_ + Mainloop::first_warp_column() + EpilogueTile::own_group() * kGroup;
    if (column >= plan_.columns) return;
    const Epilogue epilogue(arguments_, column);
    typename Epilogue::Fetched fetched[EpilogueTile::kPasses] = {};
    const int corner = first_row_ + piece_row(piece);
#pragma unroll
    for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
      const int row = corner + EpilogueTile::own_row(pass);
      if (row < plan_.rows) fetched[pass] = epilogue.fetch(row, offset(row, column));
    }
#pragma unroll
    for (int pass = 0; pass < EpilogueTile::kPasses; ++pass) {
      const int row = corner + EpilogueTile::own_row(pass);
      if (row < plan_.rows) epilogue.store(offset(row, column), staging.read(pass), fetched[pass]);
    }
  }

  const LinearPlan& plan_;
  const Arguments& arguments_;
  int first_row_;
  int first_column_;
};

}  // namespace simclr::cuda
