// Operations on flat buffers.
#pragma once

#include "kernels/ops/common.h"

namespace simclr {

struct Copy {
  std::span<std::byte> to;
  std::span<const std::byte> from;

  static constexpr const char* kName = "copy";
  OpCost cost() const { return {0, bytes_of(to, from)}; }
};
SIMCLR_DECLARE_KERNELS(Copy)

struct Zero {
  std::span<std::byte> bytes;

  static constexpr const char* kName = "zero";
  OpCost cost() const { return {0, bytes_of(bytes)}; }
};
SIMCLR_DECLARE_KERNELS(Zero)

// low_precision[i] = values[i], rounded to nearest even.
struct Convert {
  std::span<const float> values;
  Tensor low_precision;

  static constexpr const char* kName = "convert";
  OpCost cost() const { return {0, bytes_of(values, low_precision)}; }
};
SIMCLR_DECLARE_KERNELS(Convert)

// values[i] = low_precision[i]; the count is a multiple of 8. At kF32 both of these only copy.
struct Widen {
  Tensor low_precision;
  std::span<float> values;

  static constexpr const char* kName = "convert";
  OpCost cost() const { return {0, bytes_of(low_precision, values)}; }
};
SIMCLR_DECLARE_KERNELS(Widen)

// sums[i] += values[i]; the count is a multiple of 8.
struct Accumulate {
  std::span<const float> values;
  std::span<float> sums;

  static constexpr const char* kName = "accumulate";
  OpCost cost() const { return {0, bytes_of(values, sums, sums)}; }
};
SIMCLR_DECLARE_KERNELS(Accumulate)

}  // namespace simclr
