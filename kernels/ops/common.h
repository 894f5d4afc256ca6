// What the header of every operation uses.
//
// An operation is one pass over a large tensor, and ends where an all-reduce is needed.
// Activations, their gradients and low-precision weights have the back end's activation type unless
// a field says otherwise. Every span and pointer is the back end's memory. Outputs are overwritten,
// never added to, and each reduction has a fixed order.
#pragma once

#include "kernels/tensor.h"

namespace simclr {

// FLOPs are those of the matrix products, done directly and padding included. Bytes are those of
// each argument read or written once.
struct OpCost {
  double flops = 0;
  double bytes = 0;
  int64_t calls = 1;

  OpCost& operator+=(const OpCost& other) {
    return *this = {flops + other.flops, bytes + other.bytes, calls + other.calls};
  }
};
inline constexpr OpCost kNoCost{0, 0, /*calls=*/0};

template <class... Arguments>
double bytes_of(const Arguments&... arguments) {
  return static_cast<double>((arguments.size_bytes() + ...));
}

template <class T>
T* data_or_null(std::span<T> span) {
  return span.empty() ? nullptr : span.data();
}

// What a loss reports: the sum of its rows' losses, and the number of rows that are correct.
enum LossTotal : int { kLossSum, kCorrectCount, kLossTotals };

namespace cpu {
class Workers;
}
namespace cuda {
class Queue;
}

}  // namespace simclr

// Each back end defines its function in a file of its own folder.
#define SIMCLR_DECLARE_KERNELS(Op)          \
  namespace cpu {                           \
  void run(Workers& workers, const Op& op); \
  }                                         \
  namespace cuda {                          \
  void enqueue(Queue& queue, const Op& op); \
  }

// For an operation that needs scratch memory. `Key` is the type of its field `shape` if it has one,
// and otherwise the operation. Backend::prepare calls these, so that a step allocates nothing.
#define SIMCLR_DECLARE_SCRATCH(Key)   \
  namespace cpu {                     \
  void prepare(Workers&, const Key&); \
  }                                   \
  namespace cuda {                    \
  void prepare(Queue&, const Key&);   \
  }
