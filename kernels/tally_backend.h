// A back end that allocates nothing and runs nothing, but counts what each operation would cost.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "kernels/backend.h"

namespace simclr {

// Arithmetic is that of the matrix products, done directly and padding included. Bytes are those
// of each argument read or written once.
struct OperationCost {
  int64_t calls = 0;
  double flops = 0;
  double bytes = 0;
};

using Tally = std::map<std::string, OperationCost>;

// Its pointers must never be dereferenced. `tally` must outlive it.
std::unique_ptr<Backend> make_tally_backend(DType activation_type, Tally& tally);

}  // namespace simclr
