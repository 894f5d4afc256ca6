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
                                    Part part) {
  const ParameterStore have = parameters_of(source);
  const ParameterStore want = parameters_of(target);
  std::vector<std::string> problems;
  for (const Parameter& tensor : want.tensors()) {
    if (tensor.part != part) continue;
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
    if (tensor.part == part && want.find(tensor.name) == nullptr)
      problems.push_back(tensor.name + " is unexpected");
  }
  return problems;
}

std::string as_options(const Architecture& model) {
  const std::string text = fmt::format("--arch {} --width {}", model.name(), model.width);
  if (!model.is_vit()) return fmt::format("{} --stem {}", text, name_of(model.stem, kStemNames));
  const VitConfig& vit = model.vit;
  return fmt::format(
      "{} --depth {} --patch-size {} --registers {} --layer-scale {} --pool {} --position-grid {}",
      text, vit.depth, vit.patch_size, vit.registers, vit.layer_scale,
      name_of(vit.pool, kPoolingNames), vit.position_grid);
}

void check_same_encoder(const std::string& path, const Architecture& have, Architecture want) {
  want.head = have.head;  // it may be unresolved, and is not compared
  const std::vector<std::string> problems = mismatches(have, want, Part::kEncoder);
  if (problems.empty()) return;
  const size_t shown = std::min<size_t>(problems.size(), 3);
  throw AgreedInputError(fmt::format(
      "--init {} holds {}, which is not the model asked for: {}{}. "
      "Give those values, or leave the options out",
      path, as_options(have), fmt::join(std::span(problems).first(shown), "; "),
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

bool adopt_initial_model(TrainedModel& model, const std::string& path, const OptionSet& options,
                         Architecture& want, ViewFormat& format) {
  if (model.head_is_classifier) model.has_head = false;
  if (model.architecture.channels != want.channels) adapt_to_channels(model, path, want.channels);
  const auto adopt = [&](std::string_view option, auto& field, const auto& value) {
    if (!options.given(option)) field = value;
  };
  const Architecture& have = model.architecture;
  adopt("arch", want.encoder, have.encoder);
  // Another ViT's name stands for other sizes, unless options give them.
  const bool names_other_sizes =
      want.is_vit() && want.encoder != have.encoder && !options.given("width");
  if (want.is_vit() != have.is_vit() || names_other_sizes) {
    throw AgreedInputError(
        fmt::format("--init {} holds {}, which is not the model asked for, {}. Leave --arch out",
                    path, as_options(have), want.name()));
  }
  adopt("width", want.width, have.width);
  if (want.stem == Stem::kAuto) want.stem = have.stem;
  if (have.is_vit()) {
    adopt("patch-size", want.vit.patch_size, have.vit.patch_size);
    adopt("depth", want.vit.depth, have.vit.depth);
    adopt("heads", want.vit.heads, have.vit.heads);
    adopt("mlp-dim", want.vit.mlp_dim, have.vit.mlp_dim);
    adopt("registers", want.vit.registers, have.vit.registers);
    adopt("layer-scale", want.vit.layer_scale, have.vit.layer_scale);
    adopt("pool", want.vit.pool, have.vit.pool);
    adopt("positions", want.vit.positions, have.vit.positions);
    adopt("position-grid", want.vit.position_grid, have.vit.position_grid);
    adopt("position-resize", want.vit.position_resize, have.vit.position_resize);
    adopt("norm-eps", want.vit.epsilon, have.vit.epsilon);
  }
  check_same_encoder(path, have, want);
  if (have.head.style != want.head.style) model.has_head = false;
  if (model.has_head) {
    adopt("head", want.head.kind, have.head.kind);
    adopt("head-layers", want.head.layers, have.head.layers);
    adopt("proj-dim", want.head.outputs, have.head.outputs);
    adopt("proj-hidden", want.head.hidden, have.head.hidden);
    adopt("pred-hidden", want.head.predictor_hidden, have.head.predictor_hidden);
    adopt("prototypes", want.head.prototypes, have.head.prototypes);
  }
  adopt("resize", format.resize, model.format.resize);
  adopt("mean", format.mean, model.format.mean);
  adopt("std", format.stddev, model.format.stddev);
  return model.has_head;
}

bool has_same_head(const TrainedModel& model, const Architecture& architecture) {
  return model.has_head && mismatches(model.architecture, architecture, Part::kProjector).empty();
}

bool copy_weights(const TrainedModel& model, const Architecture& architecture, bool with_head,
                  Weights& weights) {
  const ParameterStore source = parameters_of(model.architecture);
  const ParameterStore target = parameters_of(architecture);
  bool is_whole = true;
  for (const Part part : {Part::kEncoder, Part::kProjector, Part::kPredictor, Part::kPrototypes}) {
    const bool fits = part == Part::kEncoder ||
                      (with_head && mismatches(model.architecture, architecture, part).empty());
    for (const Parameter& place : target.tensors()) {
      if (place.part != part) continue;
      is_whole &= fits;
      if (!fits) break;
      std::ranges::copy(source.find(place.name)->slice.of(place.buffer_in(model.weights)),
                        place.slice.of(place.buffer_in(weights)).begin());
    }
  }
  weights.batches_tracked = model.weights.batches_tracked;
  return is_whole;
}

}  // namespace simclr
