#include "io/dataset/infer/channels.h"

#include <fmt/ranges.h>

#include <numeric>

#include "io/util/refuse.h"
#include "io/util/text.h"
#include "kernels/math/channels.h"

namespace simclr {
namespace {

std::vector<int> all_of(int count) {
  std::vector<int> channels(count);
  std::iota(channels.begin(), channels.end(), 0);
  return channels;
}

// The same channels as in training, if these images have the layout that those had.
std::optional<std::vector<int>> as_trained(const PixelSpec& trained, int stored,
                                           const Packing& packing) {
  const int source = packing.bands.empty() ? stored : packing.source_channels;
  if (source != trained.source_channels &&
      std::max(source, trained.source_channels) > kMostColourChannels) {
    return std::nullopt;
  }
  std::vector<int> channels;
  for (const Band& band : trained.bands) {
    int channel = 0;
    while (channel < stored && packing.source_channel(channel) != band.source_channel) ++channel;
    if (channel == stored) return std::nullopt;
    channels.push_back(channel);
  }
  return channels;
}

std::vector<int> without_a_choice(int stored, const Packing& packing, const TrainingData& training,
                                  DatasetSpec& spec) {
  const PixelSpec* trained =
      training.spec && !training.spec->pixels.bands.empty() ? &training.spec->pixels : nullptr;
  if (trained != nullptr) {
    if (const auto same = as_trained(*trained, stored, packing)) return *same;
  }
  const int wanted = trained != nullptr ? trained->format.channels : training.channels;
  const bool takes_all =
      stored > kMostColourChannels || !packing.bands.empty() || (stored == wanted && stored != 3);
  if (trained != nullptr && wanted == (takes_all ? stored : 3)) {
    spec.warnings.push_back(fmt::format(
        "{}: has {}, which the encoder is shown as they are, but its training data was channels {} "
        "of {}. Give --channels to confirm or to reorder them.",
        spec.origin, counted(stored, "channel"), fmt::join(trained->source_numbers(), ","),
        trained->source_channels));
  }
  return takes_all ? all_of(stored) : std::vector<int>();
}

}  // namespace

ChannelChoice choose_channels(int stored, const Packing& packing, const OpenOptions& options,
                              DatasetSpec& spec) {
  std::vector<int> channels = !options.channels
                                  ? without_a_choice(stored, packing, options.training, spec)
                              : options.channels->empty() ? all_of(stored)
                                                          : *options.channels;
  if (channels.empty()) return {};
  if (std::ssize(channels) > kMaxChannels) {
    refuse(spec.origin,
           "has {} channels, and a network takes up to {}. Choose some, as in --channels 0-{}. If "
           "an array's axes are misread, give --axes.",
           stored, kMaxChannels, kMaxChannels - 1);
  }
  if (const int last = std::ranges::max(channels); last >= stored) {
    refuse(spec.origin, "has {}, numbered from 0, so --channels cannot name {}.{}",
           counted(stored, "channel"), last,
           spec.shards[0].axes.empty() || !packing.bands.empty()
               ? ""
               : fmt::format(" It is read as {}; --axes overrides that.", spec.shards[0].axes));
  }
  const bool has_colours = packing.bands.empty() ? stored <= kMostColourChannels : packing.rgb;
  const bool rgb = has_colours && std::ranges::is_permutation(channels, all_of(3));
  return {std::move(channels), rgb};
}

}  // namespace simclr
