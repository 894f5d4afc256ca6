// Defaults that several objectives have in common.
#pragma once

#include "app/objectives/objective.h"

namespace simclr {

// BYOL's two views, followed by `more`.
inline Defaults with_byol_views(const Defaults& more) {
  Defaults all{{"jitter-strength", "0.5"},
               {"jitter-saturation", "0.5"},
               {"blur-prob", "1"},
               {"second-blur-prob", "0.1"},
               {"solarize-prob", "0.2"}};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

// MoCo v3's optimizer for a ViT, which also serves the methods whose authors trained only ResNets.
inline Defaults adamw_for_vits(const Defaults& more = {}) {
  Defaults all{
      {"optimizer", "adamw"}, {"lr", "0.00015"}, {"lr-scaling", "linear"}, {"weight-decay", "0.1"}};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

inline Defaults lars_at(std::string rate, const Defaults& more = {}) {
  Defaults all{{"optimizer", "lars"}, {"lr", std::move(rate)}, {"lr-scaling", "linear"}};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace simclr
