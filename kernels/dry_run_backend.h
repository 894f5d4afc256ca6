// A back end that allocates nothing and runs nothing, but counts what each operation would cost.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "kernels/backend.h"

namespace simclr {

// Arithmetic is that of the matrix products, done directly and padding included. Bytes are those
// of each argument read or written once.
struct OpCost {
  int64_t calls = 0;
  double flops = 0;
  double bytes = 0;
};

using OpCosts = std::map<std::string, OpCost>;

// Its pointers must never be dereferenced. `tally` must outlive it.
std::unique_ptr<Backend> make_dry_run_backend(DType activation_type, OpCosts& tally);

}  // namespace simclr
