// timm's VisionTransformer, at any size.
#pragma once

#include <memory>

#include "app/nn/architecture.h"

namespace simclr {

std::unique_ptr<Encoder> make_vit(ParameterStore& store, const Architecture& architecture);

}  // namespace simclr
