#include "app/cli/channel_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/util/input_error.h"
#include "io/util/text.h"

namespace simclr {

ChannelValues::ChannelValues(std::span<const double> each) : count_(static_cast<int>(each.size())) {
  std::ranges::copy(each, values_.begin());
}

std::string ChannelValues::text() const {
  return is_auto() ? "auto" : fmt::format("{}", fmt::join(values(), ","));
}

void ChannelValues::fit(int channels, std::string_view option) {
  if (count_ == 1) {
    std::fill_n(values_.begin() + 1, channels - 1, values_[0]);
  } else if (count_ != channels) {
    throw InputError(
        fmt::format("{} has {} numbers, but the network sees {}; give one for each, or one for all",
                    option, count_, counted(channels, "channel")));
  }
  count_ = channels;
}

}  // namespace simclr
