// The epilogues of a linear layer and of its input gradient. As in kernels/cuda/epilogue.cuh, a
// thread makes one for eight channels, and calls fetch() and then store() for each of its rows.
//
// Weights are [outputs][inputs], so they are K-major in the first and N-major in the second.
#pragma once

#include "kernels/cuda/linear/branch_scales.cuh"
#include "kernels/cuda/linear/gelu.cuh"
#include "kernels/cuda/mma/tensor_core.cuh"

namespace simclr::cuda {

// The GELU and the sum are taken from u before it is rounded to the activation type.
template <class Element>
struct LinearEpilogue {
  static constexpr Major kWeightMajor = Major::kK;

  struct Arguments {
    const Element* source;
    const Element* weights;
    const float* bias;
    Element* y;
    Element* gelu;
    const float* residual;
    DeviceBranchScales scales;
    float* sum;
  };
  struct Fetched {
    Packed<float> residual;
    float drop_path;
  };

  static Arguments arguments(const Linear& op) {
    return {op.x.as<Element>(),      op.weights.as<Element>(), data_or_null(op.bias),
            op.y.as<Element>(),      op.gelu.as<Element>(),    op.residual.as<float>(),
            {op.scales, op.x.shape}, op.sum.as<float>()};
  }

  SIMCLR_DEVICE LinearEpilogue(const Arguments& arguments, int channel)
      : given(arguments), layer_scale(given.scales.layer_scale(channel)) {
    if (given.bias != nullptr) bias = load_group(given.bias + channel);
  }

  // The tensor that fetch() reads, or null.
  static SIMCLR_DEVICE const float* fetched_tensor(const Arguments& given) {
    return given.residual;
  }

  SIMCLR_DEVICE Fetched fetch(int row, int64_t offset) const {
    if (given.sum == nullptr) return {};
    return {fetch_group(given.residual + offset), given.scales.drop_path(row)};
  }

  SIMCLR_DEVICE void store(int64_t offset, Group u, const Fetched& fetched) const {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) u[i] += bias[i];
    if (given.y != nullptr) store_group(given.y + offset, u);
    if (given.gelu != nullptr) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) u[i] = gelu(u[i]).value;
      store_group(given.gelu + offset, u);
    } else if (given.sum != nullptr) {
      Group sum = fetched.residual.unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sum[i] += fetched.drop_path * layer_scale[i] * u[i];
      store_group(given.sum + offset, sum);
    }
  }

  const Arguments& given;
  Group layer_scale;
  Group bias = {};
};

template <class Element>
struct LinearGradientEpilogue {
  static constexpr Major kWeightMajor = Major::kMN;

  struct Arguments {
    const Element* source;
    const Element* weights;
    const Element* gelu_input;
    Element* gelu_output;
    Element* dx;
  };
  using Fetched = Packed<Element>;  // the GELU's input

  static Arguments arguments(const LinearInputGradient& op) {
    return {op.dy.as<Element>(), op.weights.as<Element>(), op.gelu_input.as<Element>(),
            op.gelu_output.as<Element>(), op.dx.as<Element>()};
  }

  SIMCLR_DEVICE LinearGradientEpilogue(const Arguments& arguments, int /*channel*/)
      : given(arguments) {}

  static SIMCLR_DEVICE const Element* fetched_tensor(const Arguments& given) {
    return given.gelu_input;
  }

  SIMCLR_DEVICE Fetched fetch(int /*row*/, int64_t offset) const {
    return given.gelu_input != nullptr ? fetch_group(given.gelu_input + offset) : Fetched{};
  }

  SIMCLR_DEVICE void store(int64_t offset, Group dx, const Fetched& fetched) const {
    if (given.gelu_input != nullptr) {
      Group values = fetched.unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const Gelu at = gelu(values[i]);
        dx[i] *= at.derivative;
        values[i] = at.value;
      }
      if (given.gelu_output != nullptr) store_group(given.gelu_output + offset, values);
    }
    store_group(given.dx + offset, dx);
  }

  const Arguments& given;
};

}  // namespace simclr::cuda
