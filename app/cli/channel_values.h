#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "kernels/math/channels.h"

namespace simclr {

// An option's number for each channel. Until the data is known, it may be one for all, or `auto`.
class ChannelValues {
 public:
  explicit ChannelValues(double all) : values_{all} {}
  // None for `auto`.
  explicit ChannelValues(std::span<const double> each);

  bool is_auto() const { return count_ == 0; }
  std::span<const double> values() const { return std::span(values_).first(count_); }
  double operator[](int channel) const { return values_[count_ == 1 ? 0 : channel]; }
  // As the option takes it.
  std::string text() const;

  // Repeats a single number. Throws InputError, which names `option`, for any other wrong count.
  void fit(int channels, std::string_view option);

 private:
  std::array<double, kMaxChannels> values_{};
  int count_ = 1;
};

}  // namespace simclr
