#pragma once

#include <memory>

#include "kernels/backend.h"

namespace simclr {

// fp32 throughout. Every operation has finished when its call returns.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace simclr
