#include "kernels/cpu/linear_epilogue.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/linear_epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"
// After vectors.h.
#include "kernels/cpu/flushed_exp.h"
#include "kernels/cpu/gelu.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

// Null for an absent tensor.
template <class T>
HWY_INLINE T* element_of(const Tensor& tensor, int64_t row, int column = 0) {
  return tensor ? tensor.as<T>() + row * tensor.shape.c + column : nullptr;
}

HWY_INLINE float drop_path_of(const BranchScales& scales, Shape tokens, int64_t row) {
  return scales.drop_path.empty() ? 1 : scales.drop_path[row / (tokens.h * tokens.w)];
}

template <class T>
HWY_INLINE void write_forward_of(const Linear& op, const ProductTile tile) {
  const float* const bias = &op.bias[tile.first_column];
  const float* const layer_scale =
      op.scales.layer_scale.empty() ? nullptr : &op.scales.layer_scale[tile.first_column];
  for (int i = 0; i < tile.rows; ++i) {
    const int64_t row = tile.first_row + i;
    const float* const values = tile.values + i * tile.stride;
    T* const y = element_of<T>(op.y, row, tile.first_column);
    if (op.gelu) {
      T* const gelu = element_of<T>(op.gelu, row, tile.first_column);
      // The GELU is that of the rounded value, so that the backward pass gets the same bits.
      T* const rounded = y != nullptr ? y : gelu;
      for_each_vector(tile.columns, [&](auto d, int64_t c) HWY_ATTR {
        const auto u = store(hn::Add(load(d, values + c), load(d, bias + c)), d, rounded + c);
        store(Gelu(d, u).value, d, gelu + c);
      });
    } else if (op.sum) {
      const float* const residual = element_of<float>(op.residual, row, tile.first_column);
      float* const sum = element_of<float>(op.sum, row, tile.first_column);
      const float drop_path = drop_path_of(op.scales, op.sum.shape, row);
      for_each_vector(tile.columns, [&](auto d, int64_t c) HWY_ATTR {
        auto u = hn::Add(load(d, values + c), load(d, bias + c));
        if (y != nullptr) store(u, d, y + c);
        if (layer_scale != nullptr) u = hn::Mul(u, load(d, layer_scale + c));
        store(hn::MulAdd(u, hn::Set(d, drop_path), load(d, residual + c)), d, sum + c);
      });
    } else {
      for_each_vector(tile.columns, [&](auto d, int64_t c) HWY_ATTR {
        store(hn::Add(load(d, values + c), load(d, bias + c)), d, y + c);
      });
    }
  }
}

template <class T>
HWY_INLINE void write_gradient_of(const LinearInputGradient& op, const ProductTile tile) {
  for (int i = 0; i < tile.rows; ++i) {
    const int64_t row = tile.first_row + i;
    const float* const values = tile.values + i * tile.stride;
    T* const dx = element_of<T>(op.dx, row, tile.first_column);
    if (op.gelu_input) {
      const T* const input = element_of<T>(op.gelu_input, row, tile.first_column);
      T* const output = element_of<T>(op.gelu_output, row, tile.first_column);
      for_each_vector(tile.columns, [&](auto d, int64_t c) HWY_ATTR {
        const Gelu gelu(d, load(d, input + c));
        store(hn::Mul(load(d, values + c), gelu.derivative), d, dx + c);
        store(gelu.value, d, output + c);
      });
    } else {
      for_each_vector(tile.columns,
                      [&](auto d, int64_t c) HWY_ATTR { store(load(d, values + c), d, dx + c); });
    }
  }
}

template <class T>
HWY_INLINE void scale_rows_of(const BranchBackward& op, int64_t first_row, int rows, float* sums) {
  const Shape shape = op.sum_gradient.shape;
  const float* const layer_scale = data_or_null(op.scales.layer_scale);
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    const float* const sum_gradient = element_of<float>(op.sum_gradient, row);
    const T* const y = element_of<T>(op.y, row);
    T* const dy = element_of<T>(op.dy, row);
    const float drop_path = drop_path_of(op.scales, shape, row);
    for_each_vector(shape.c, [&](auto d, int64_t c) HWY_ATTR {
      auto gradient = hn::Mul(load(d, sum_gradient + c), hn::Set(d, drop_path));
      if (layer_scale != nullptr) {
        store(hn::MulAdd(gradient, load(d, y + c), load(d, sums + c)), d, sums + c);
        gradient = hn::Mul(gradient, load(d, layer_scale + c));
      }
      store(gradient, d, dy + c);
    });
  }
}

HWY_FLATTEN void write_forward(const Linear& op, const ProductTile& tile) {
  if (op.x.type == DType::kBF16) return write_forward_of<Bf16>(op, tile);
  write_forward_of<float>(op, tile);
}

HWY_FLATTEN void write_gradient(const LinearInputGradient& op, const ProductTile& tile) {
  if (op.dx.type == DType::kBF16) return write_gradient_of<Bf16>(op, tile);
  write_gradient_of<float>(op, tile);
}

HWY_FLATTEN void scale_rows(const BranchBackward& op, int64_t first_row, int rows, float* sums) {
  if (op.dy.type == DType::kBF16) return scale_rows_of<Bf16>(op, first_row, rows, sums);
  scale_rows_of<float>(op, first_row, rows, sums);
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(write_forward);
HWY_EXPORT(write_gradient);
HWY_EXPORT(scale_rows);

void write_tile(const Linear& op, const ProductTile& tile) {
  HWY_DYNAMIC_DISPATCH(write_forward)(op, tile);
}

void write_tile(const LinearInputGradient& op, const ProductTile& tile) {
  HWY_DYNAMIC_DISPATCH(write_gradient)(op, tile);
}

void scale_branch_gradient(const BranchBackward& op, int64_t first_row, int rows, float* sums) {
  HWY_DYNAMIC_DISPATCH(scale_rows)(op, first_row, rows, sums);
}

}  // namespace simclr::cpu
#endif
