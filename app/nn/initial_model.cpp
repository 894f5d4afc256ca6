#include "app/nn/initial_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "app/nn/network.h"

namespace simclr {
namespace {

// What keeps the tensors of one part of `have` from filling that of `want`.
std::vector<std::string> mismatches(const Architecture& source, const Architecture& target,
                                    bool of_head) {
  const ParameterStore have = parameters_of(source);
  const ParameterStore want = parameters_of(target);
  std::vector<std::string> problems;
  for (const Parameter& tensor : want.tensors()) {
    if (tensor.in_head() != of_head) continue;
    const Parameter* found = have.find(tensor.name);
    if (found == nullptr) {
      problems.push_back(tensor.name + " is missing");
    } else if (found->torch_shape != tensor.torch_shape) {
      problems.push_back(fmt::format("{} has shape [{}], not [{}]", tensor.name,
                                     fmt::join(found->torch_shape, ", "),
                                     fmt::join(tensor.torch_shape, ", ")));
    }
  }
  for (const Parameter& tensor : have.tensors()) {
    if (tensor.in_head() == of_head && want.find(tensor.name) == nullptr)
      problems.push_back(tensor.name + " is unexpected");
  }
  return problems;
}

void check_same_encoder(const std::string& path, const Architecture& have, Architecture want) {
  want.head = have.head;  // it may be unresolved, and is not compared
  const std::vector<std::string> problems = mismatches(have, want, false);
  if (problems.empty()) return;
  const size_t shown = std::min<size_t>(problems.size(), 3);
  throw AgreedInputError(fmt::format(
      "--init {} holds --arch {} --width {} --stem {}, which is not the model asked for: {}{}. "
      "Give those values, or leave the options out",
      path, have.name(), have.width, name_of(have.stem, kStemNames),
      fmt::join(std::span(problems).first(shown), "; "),
      shown < problems.size() ? fmt::format("; and {} more", problems.size() - shown) : ""));
}

// As timm's adapt_input_conv, which keeps the response to a grey image: one channel gets the sum of
// the three filters, and more get them in turn, scaled by 3 / channels.
NamedTensor adapted_stem(const NamedTensor& rgb, int channels) {
  const int64_t taps = rgb.shape[2] * rgb.shape[3];
  NamedTensor stem{rgb.name, {rgb.shape[0], channels, rgb.shape[2], rgb.shape[3]}};
  const auto scale = static_cast<float>(3.0 / channels);
  for (int64_t filter = 0; filter < rgb.shape[0]; ++filter) {
    const auto at = [&](int colour, int64_t tap) {
      return rgb.values[(3 * filter + colour) * taps + tap];
    };
    for (int c = 0; c < channels; ++c) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        stem.values.push_back(channels == 1 ? at(0, tap) + at(1, tap) + at(2, tap)
                                            : at(c % 3, tap) * scale);
      }
    }
  }
  return stem;
}

// Each channel is normalised like the colour whose filters it has.
ChannelValues adapted(const ChannelValues& rgb, int channels) {
  if (channels == 1) return ChannelValues(std::round((rgb[0] + rgb[1] + rgb[2]) / 3 * 1e6) / 1e6);
  std::vector<double> values(channels);
  for (int c = 0; c < channels; ++c) values[c] = rgb[c % 3];
  return ChannelValues(values);
}

// Only rank 0 has the weights.
void adapt_to_channels(TrainedModel& model, const std::string& path, int channels) {
  if (model.architecture.channels != 3) {
    throw AgreedInputError(fmt::format(
        "--init {} takes {}, but --data gives {}, and only an RGB stem can be adapted. Choose as "
        "many with --channels",
        path, counted(model.architecture.channels, "channel"), channels));
  }
  const ParameterStore before = parameters_of(model.architecture);
  model.architecture.channels = channels;
  model.format.mean = adapted(model.format.mean, channels);
  model.format.stddev = adapted(model.format.stddev, channels);
  model.was_rgb = true;
  if (model.weights.trained.empty()) return;
  const ParameterStore after = parameters_of(model.architecture);
  Weights weights = after.zeros();
  weights.batches_tracked = model.weights.batches_tracked;
  for (const Parameter& place : after.tensors()) {
    const NamedTensor tensor = before.find(place.name)->to_torch(place.buffer_in(model.weights));
    place.from_torch(tensor.shape == place.torch_shape ? tensor : adapted_stem(tensor, channels),
                     place.buffer_in(weights));
  }
  model.weights = std::move(weights);
}

}  // namespace

void adopt_initial_model(TrainedModel& model, const std::string& path, const OptionSet& options,
                         Architecture& want, ViewFormat& format) {
  if (model.head_is_classifier) model.has_head = false;
  if (model.architecture.channels != want.channels) adapt_to_channels(model, path, want.channels);
  const auto adopt = [&](std::string_view option, auto& field, const auto& value) {
    if (!options.given(option)) field = value;
  };
  const Architecture& have = model.architecture;
  adopt("arch", want.encoder, have.encoder);
  adopt("width", want.width, have.width);
  if (want.stem == Stem::kAuto) want.stem = have.stem;
  check_same_encoder(path, have, want);
  if (model.has_head) {
    adopt("head", want.head.kind, have.head.kind);
    adopt("head-layers", want.head.layers, have.head.layers);
    adopt("proj-dim", want.head.outputs, have.head.outputs);
    adopt("proj-hidden", want.head.hidden, have.head.hidden);
  }
  adopt("resize", format.resize, model.format.resize);
  adopt("mean", format.mean, model.format.mean);
  adopt("std", format.stddev, model.format.stddev);
}

bool has_same_head(const TrainedModel& model, const Architecture& architecture) {
  return model.has_head && mismatches(model.architecture, architecture, true).empty();
}

// The encoder comes first, so its tensors have the same places under any head.
void copy_weights(const TrainedModel& model, bool with_head, Weights& weights) {
  const ParameterStore store = parameters_of(model.architecture);
  for (const Parameter& tensor : store.tensors()) {
    if (tensor.in_head() && !with_head) continue;
    std::ranges::copy(tensor.slice.of(tensor.buffer_in(model.weights)),
                      tensor.slice.of(tensor.buffer_in(weights)).begin());
  }
  weights.batches_tracked = model.weights.batches_tracked;
}

}  // namespace simclr
