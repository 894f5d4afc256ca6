#pragma once

#include <mpi.h>

#include <string>

#include "app/runtime/world.h"

namespace simclr {

struct World::Handles {
  MPI_Comm node = MPI_COMM_NULL;
  std::string host;
  Heartbeat heartbeat;

  MPI_Comm of(Scope scope) const {
    if (scope == Scope::kWorld) return MPI_COMM_WORLD;
    return scope == Scope::kNode ? node : MPI_COMM_SELF;
  }
};

}  // namespace simclr
