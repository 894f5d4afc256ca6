// The stream, the plans and the scratch memory that operations are launched with.
#pragma once

#include <vector>

#include "kernels/cuda/conv/variants.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/target.h"
#include "kernels/ops/op.h"

namespace simclr::cuda {

class Queue {
 public:
  explicit Queue(const Target& target)
      : target_(target), conv_plans_(target), stream_(create_stream()) {}

  const Target& target() const { return target_; }
  // Forgets the plans and the choices of variants.
  void set_target(const Target& target) {
    target_ = target;
    conv_plans_ = ConvPlans(target);
  }
  ConvPlans& conv_plans() { return conv_plans_; }
  cudaStream_t stream() const { return stream_.get(); }

  // A buffer that was outgrown stays if it has been used: queued work or a graph may point there.
  void reserve_scratch(size_t bytes) {
    if (bytes <= scratch_bytes_) return;
    if (!scratch_.empty() && !scratch_is_used_) scratch_.pop_back();
    scratch_bytes_ = 0;
    scratch_.push_back(allocate_on_device(bytes));
    scratch_bytes_ = bytes;
    scratch_is_used_ = false;
  }

  // Memory for one operation, which the next one overwrites.
  template <class T = std::byte>
  T* scratch(size_t bytes) {
    if (bytes == 0) return nullptr;
    reserve_scratch(bytes);
    scratch_is_used_ = true;
    return reinterpret_cast<T*>(scratch_.back().get());
  }

 private:
  Target target_;
  ConvPlans conv_plans_;
  OwnedStream stream_;
  size_t scratch_bytes_ = 0;
  bool scratch_is_used_ = false;
  std::vector<Buffer> scratch_;
};

// For asking CUDA about the kernels' code: all are compiled for the same architectures.
const void* any_kernel();
// Its launch bounds admit kTileThreads only in code that has wgmma.
const void* any_wgmma_kernel();

}  // namespace simclr::cuda
