#pragma once

#include "app/runtime/world.h"

namespace simclr {

// What World::sync_errors makes of one rank's LastingIoError, on every rank.
class AgreedIoError : public AgreedFailure {
 public:
  using AgreedFailure::AgreedFailure;
};

}  // namespace simclr
