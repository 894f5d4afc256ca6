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

// The training data's channels by their numbers before any packing, if these images have them.
std::optional<std::vector<int>> find_channels(const std::vector<int>& numbers, int stored,
                                              const Packing& packing) {
  std::vector<int> channels;
  for (const int number : numbers) {
    int channel = 0;
    while (channel < stored && packing.source_channel(channel) != number) ++channel;
    if (channel == stored) return std::nullopt;
    channels.push_back(channel);
  }
  return channels;
}

int source_count(int stored, const Packing& packing) {
  return packing.bands.empty() ? stored : packing.source_channels;
}

// The same channels as in training, if these images have the layout that those had.
std::optional<std::vector<int>> as_trained(const PixelSpec& trained, int stored,
                                           const Packing& packing) {
  const int source = source_count(stored, packing);
  if (source != trained.source_channels &&
      std::max(source, trained.source_channels) > kMostColourChannels) {
    return std::nullopt;
  }
  return find_channels(trained.source_numbers(), stored, packing);
}

void warn_of_other_layout(const PixelSpec& trained, int stored, const std::vector<int>& read,
                          DatasetSpec& spec) {
  spec.warnings.push_back(fmt::format(
      "{}: has {}, of which the encoder is shown {}, but its training data was channels {} of {}. "
      "Give --channels to confirm that or to choose others.",
      spec.origin, counted(stored, "channel"),
      read.empty() ? "RGB" : fmt::format("{}", fmt::join(read, ",")),
      fmt::join(trained.source_numbers(), ","), trained.source_channels));
}

std::vector<int> without_a_choice(int stored, const Packing& packing, const TrainingData& training,
                                  const PixelSpec* trained, DatasetSpec& spec) {
  if (trained == nullptr && !packing.bands.empty() && packing.rgb &&
      (training.spec || training.legacy)) {
    if (const auto colours = find_channels(all_of(3), stored, packing)) return *colours;
  }
  if (trained != nullptr) {
    if (const auto same = as_trained(*trained, stored, packing)) {
      // A grey image is not the red of a colour one, nor a stain the alpha.
      const int source = source_count(stored, packing);
      if (source != trained->source_channels && std::min(source, trained->source_channels) < 3)
        warn_of_other_layout(*trained, stored, *same, spec);
      return *same;
    }
  }
  const int wanted = trained != nullptr ? trained->format.channels : training.channels;
  const bool takes_all =
      stored > kMostColourChannels || !packing.bands.empty() || (stored == wanted && stored != 3);
  std::vector<int> channels = takes_all ? all_of(stored) : std::vector<int>();
  if (trained != nullptr && wanted == (takes_all ? stored : 3))
    warn_of_other_layout(*trained, stored, channels, spec);
  return channels;
}

// One --channels serves all the data of a command, though packing numbers the channels anew. The
// list that chose the training data's channels therefore means those.
std::vector<int> as_given(const std::vector<int>& given, int stored, const Packing& packing,
                          const PixelSpec* trained, DatasetSpec& spec) {
  std::vector<int> literal = given.empty() ? all_of(stored) : given;
  if (trained == nullptr || !std::ranges::equal(given.empty() ? all_of(trained->channels) : given,
                                                trained->bands, {}, {}, &Band::channel)) {
    return literal;
  }
  const auto same = as_trained(*trained, stored, packing);
  if (!same || (given.empty() && packing.bands.empty() && !trained->packed)) {
    if (!packing.bands.empty() && packing.source_channels == trained->source_channels)
      warn_of_other_layout(*trained, stored, literal, spec);
    return literal;
  }
  if (*same != literal && packing.bands.empty()) {
    spec.warnings.push_back(
        fmt::format("{}: its channels {} are read, since those are what --channels chose of the "
                    "packed training data.",
                    spec.origin, fmt::join(*same, ",")));
  }
  return *same;
}

}  // namespace

ChannelChoice choose_channels(const PixelStats& headers, const Packing& packing,
                              const OpenOptions& options, DatasetSpec& spec) {
  const int stored = headers.channels;
  const std::optional<DatasetSpec>& record = options.training.spec;
  const PixelSpec* trained = record && !record->pixels.bands.empty() ? &record->pixels : nullptr;
  std::vector<int> channels =
      options.channels ? as_given(*options.channels, stored, packing, trained, spec)
                       : without_a_choice(stored, packing, options.training, trained, spec);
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
  const bool has_colours =
      packing.bands.empty() ? stored <= kMostColourChannels && !headers.has_bands : packing.rgb;
  const bool rgb = has_colours && std::ranges::is_permutation(channels, all_of(3));
  return {std::move(channels), rgb};
}

}  // namespace simclr
