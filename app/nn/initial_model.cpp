#include "app/nn/initial_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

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

}  // namespace

void adopt_initial_model(TrainedModel& model, const std::string& path, const OptionSet& options,
                         Architecture& want, ViewFormat& format) {
  if (model.head_is_classifier) model.has_head = false;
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
