#include "app/nn/initial_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace simclr {
namespace {

// What keeps the tensors of one part of `have` from filling that of `want`.
std::vector<std::string> mismatches(const ModelLayout& have, const ModelLayout& want,
                                    bool of_head) {
  const auto find = [](const ModelLayout& layout, const std::string& name) -> const TensorLayout* {
    const auto found = std::find_if(layout.tensors.begin(), layout.tensors.end(),
                                    [&](const TensorLayout& other) { return other.name == name; });
    return found == layout.tensors.end() ? nullptr : &*found;
  };
  std::vector<std::string> problems;
  for (const TensorLayout& tensor : want.tensors) {
    if (tensor.in_head() != of_head) continue;
    const TensorLayout* source = find(have, tensor.name);
    if (source == nullptr) {
      problems.push_back(tensor.name + " is missing");
    } else if (source->logical != tensor.logical) {
      problems.push_back(fmt::format("{} has shape [{}], not [{}]", tensor.name,
                                     fmt::join(torch_shape(*source), ", "),
                                     fmt::join(torch_shape(tensor), ", ")));
    }
  }
  for (const TensorLayout& tensor : have.tensors) {
    if (tensor.in_head() == of_head && find(want, tensor.name) == nullptr)
      problems.push_back(tensor.name + " is unexpected");
  }
  return problems;
}

void check_same_encoder(const std::string& path, const Architecture& have, Architecture want) {
  want.hidden = have.hidden;  // it may be unresolved, and is not compared
  const std::vector<std::string> problems = mismatches(ModelLayout(have), ModelLayout(want), false);
  if (problems.empty()) return;
  const size_t shown = std::min<size_t>(problems.size(), 3);
  throw AgreedInputError(fmt::format(
      "--init {} holds --arch {} --width {} --stem {}, which is not the model asked for: {}{}. "
      "Give those values, or leave the options out",
      path, name_of(have.depth, kDepthNames), have.width, name_of(have.stem, kStemNames),
      fmt::join(std::span(problems).first(shown), "; "),
      shown < problems.size() ? fmt::format("; and {} more", problems.size() - shown) : ""));
}

}  // namespace

void adopt_initial_model(TrainedModel& model, const std::string& path, const OptionSet& options,
                         TrainConfig& config) {
  if (model.head_is_classifier) model.has_head = false;
  const auto adopt = [&](std::string_view option, auto& field, const auto& value) {
    if (!options.given(option)) field = value;
  };
  const Architecture& have = model.architecture;
  Architecture& want = config.architecture;
  adopt("arch", want.depth, have.depth);
  adopt("width", want.width, have.width);
  if (want.stem == Stem::kAuto) want.stem = have.stem;
  check_same_encoder(path, have, want);
  if (model.has_head) {
    adopt("head", want.head, have.head);
    adopt("proj-dim", want.projection, have.projection);
    adopt("proj-hidden", want.hidden, have.hidden);
  }
  adopt("mean", config.format.mean, model.format.mean);
  adopt("std", config.format.stddev, model.format.stddev);
}

Weights starting_weights(const TrainedModel& initial, const TrainConfig& config, Console& console) {
  const ModelLayout have(initial.architecture);
  const ModelLayout want(config.architecture);
  const bool keeps_head = initial.has_head && mismatches(have, want, true).empty();
  Weights weights = initial_weights(want, config.seed);
  // The encoder comes first, so its tensors have the same places in both.
  for (const TensorLayout& tensor : want.tensors) {
    if (tensor.in_head() && !keeps_head) continue;
    const std::span source = tensor.slice.of(initial.weights.buffer_of(tensor));
    std::copy(source.begin(), source.end(), tensor.slice.of(weights.buffer_of(tensor)).begin());
  }
  weights.batches_tracked = initial.weights.batches_tracked;
  console.say(fmt::format("Starting from the encoder of --init, under {} head; mean {}, std {}",
                          keeps_head ? "its own" : "a new", fmt::join(config.format.mean, ","),
                          fmt::join(config.format.stddev, ",")));
  return weights;
}

}  // namespace simclr
