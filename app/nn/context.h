#pragma once

#include "app/nn/parameter_store.h"
#include "app/runtime/collectives.h"

namespace simclr {

// Who shares batch norm in one pass through the network.
struct NormGroup {
  Scope scope = Scope::kWorld;
  int64_t views = 0;  // on all of its ranks
  int ranks = 1;      // that have any
};

// One pass of some views through the network.
struct Context {
  Backend& backend;
  Collectives& collectives;
  const Parameters& parameters;
  int views = 0;  // on this rank; at least 1
  NormGroup group;
  bool replay = false;  // the running statistics have seen these views already
  // This rank has no share in the pass. It goes through the motions with other views, so that the
  // collectives meet, and adds nothing to them.
  bool idle = false;

  // The part of a buffer, made for the largest pass, that this one uses.
  Tensor used(Tensor tensor) const {
    tensor.shape.n = views;
    return tensor;
  }

  void all_reduce_in_group(std::span<double> sums) const {
    if (idle) backend.run(Zero{std::as_writable_bytes(sums)});
    collectives.all_reduce(sums, group.scope);
  }
};

}  // namespace simclr
