// Where a run starts, and whether a folder's checkpoint is of the same run.
#pragma once

#include "app/loader/labelled_images.h"
#include "app/train/saved_state.h"

namespace simclr {

struct Start {
  SavedState state;
  bool resumed = false;
};

inline constexpr std::string_view kLabelsKey = " labels ";
inline constexpr std::string_view kWeightsKey = " weights ";

// The checksum after `key`, or that of the images for an empty key. Empty if there is none.
std::string_view fingerprint_part(std::string_view fingerprint, std::string_view key);

// The state at step 0, still without weights. Its fingerprint covers the images, and the labels if
// the objective uses them. It also covers `initial`, for a run whose result is reported as theirs.
SavedState new_state(const TrainConfig& config, const Subset& data,
                     const Weights* initial = nullptr);

// What keeps `saved` from being continued as `wanted`, as in "--lr 0.1 (was 0.2)". `data_option`
// names the images.
std::vector<std::string> differences(const SavedState& saved, const SavedState& wanted,
                                     std::string_view data_option);

}  // namespace simclr
