// BranchScales as a kernel's argument.
#pragma once

#include "kernels/cuda/group.cuh"
#include "kernels/ops/linear.h"

namespace simclr::cuda {

class DeviceBranchScales {
 public:
  DeviceBranchScales(const BranchScales& scales, Shape tokens)
      : layer_scale_(data_or_null(scales.layer_scale)),
        drop_path_(data_or_null(scales.drop_path)),
        rows_of_view_(tokens.h * tokens.w) {}

  // Null without them.
  SIMCLR_DEVICE const float* layer_scales() const { return layer_scale_; }

  SIMCLR_DEVICE Group layer_scale(int channel) const {
    if (layer_scale_ == nullptr) return {{1, 1, 1, 1, 1, 1, 1, 1}};
    return load_group(layer_scale_ + channel);
  }

  SIMCLR_DEVICE float drop_path(int row) const {
    return drop_path_ != nullptr ? drop_path_[rows_of_view_.quotient(row)] : 1.0F;
  }

 private:
  const float* layer_scale_;
  const float* drop_path_;
  FastDivmod rows_of_view_;
};

}  // namespace simclr::cuda
