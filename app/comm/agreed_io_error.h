#pragma once

#include "app/comm/world.h"

namespace simclr {

// What World::together makes of one rank's LastingIoError, on every rank.
class AgreedIoError : public AgreedFailure {
 public:
  using AgreedFailure::AgreedFailure;
};

}  // namespace simclr
