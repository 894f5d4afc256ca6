// torchvision's ResNet, at any width and with either stem.
#pragma once

#include <array>
#include <memory>

#include "app/nn/architecture.h"
#include "app/nn/module.h"

namespace simclr {

inline constexpr int kUsualResNetWidth = 64;
inline constexpr int kWidestResNet = 1024;

struct ResNetDepth {
  std::string_view name;
  std::array<int, 4> blocks;  // per stage
  bool bottleneck;
};

inline constexpr std::array<ResNetDepth, 5> kResNetDepths{{{"resnet18", {2, 2, 2, 2}, false},
                                                           {"resnet34", {3, 4, 6, 3}, false},
                                                           {"resnet50", {3, 4, 6, 3}, true},
                                                           {"resnet101", {3, 4, 23, 3}, true},
                                                           {"resnet152", {3, 8, 36, 3}, true}}};

std::unique_ptr<Encoder> make_resnet(ParameterStore& store, const Architecture& architecture);

}  // namespace simclr
