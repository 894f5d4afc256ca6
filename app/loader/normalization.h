// --mean and --std, which may be measured on the data.
#pragma once

#include "app/cli/option_set.h"
#include "app/loader/augmentation.h"
#include "app/runtime/world.h"
#include "io/dataset/dataset.h"

namespace simclr {

// Declares --mean and --std. `default_text` is what --help says of both, if not their values.
void declare_normalization(OptionSet& options, ViewFormat& format,
                           const std::string& default_text = "");

// Collective. Gives the format a mean and a standard deviation for each of the data's channels,
// from a fixed sample of the images where they are `auto`. Throws AgreedInputError.
void settle_normalization(const World& world, const Dataset& dataset, ViewFormat& format);

// Whether two measurements differ by no more than a few unreadable images would explain.
bool is_nearly_same(const ViewFormat& one, const ViewFormat& other);

}  // namespace simclr
