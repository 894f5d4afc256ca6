// The start-up check of a device's collectives.
#pragma once

#include "app/runtime/device.h"

namespace simclr {

// Collective. Sends rank-dependent values through every kind of message that `use` calls for, at
// sizes of up to `largest` values, and compares the results with the known answers. With graphs it
// does so directly, while capturing, and in a replay. Throws an AgreedFailure that names the
// collective and the ranks.
void check_collectives(const World& world, const Device& device, const CollectiveUse& use,
                       int64_t largest);

}  // namespace simclr
