#include "app/nn/foreign_tensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "app/nn/network.h"
#include "io/util/input_error.h"
#include "io/util/text.h"

namespace simclr {
namespace {

// The buffers of a Normalize module, or a batch norm over the colours.
bool normalizes_pixels(const NamedTensor& tensor, int64_t channels) {
  const int64_t count = std::ssize(tensor.values);
  return (count == 3 || count == channels || (count == 1 && !has_word(tensor.name, {"running"}))) &&
         has_word(tensor.name, {"mean*", "std*", "mu", "sigma"}) && !names_head(tensor.name);
}

// A convolution from a few channels to those that the encoder takes, or a norm's scale for them.
bool adapts_pixels(const NamedTensor& tensor, int64_t channels) {
  const std::vector<int64_t>& shape = tensor.shape;
  const bool is_layer = shape.size() == 4 ? shape[1] <= kMaxChannels
                                          : shape.size() == 1 && tensor.name.ends_with("weight");
  return is_layer && shape[0] == channels && !names_head(tensor.name);
}

std::optional<std::string> why_unfit(const NamedTensor& tensor, const Parameter& place) {
  if (tensor.values.empty()) return "is empty, or not of fp32, fp16, bf16 or fp64";
  if (tensor.shape != place.torch_shape) {
    return fmt::format("has shape [{}], not [{}]", fmt::join(tensor.shape, ", "),
                       fmt::join(place.torch_shape, ", "));
  }
  if (!all_finite(tensor)) return "is not finite";
  if (place.name.ends_with(".running_var") && std::ranges::min(tensor.values) < 0)
    return "is negative";
  return std::nullopt;
}

std::string first_few(std::span<const std::string> problems) {
  const size_t shown = std::min<size_t>(problems.size(), 5);
  return fmt::format(
      "{}{}", fmt::join(problems.first(shown), "; "),
      shown < problems.size() ? fmt::format("; and {} more", problems.size() - shown) : "");
}

}  // namespace

bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  std::string word;
  for (const char letter : lower_case(name) + '.') {
    if (letter >= 'a' && letter <= 'z') {
      word += letter;
      continue;
    }
    for (const std::string_view each : words) {
      if (each.ends_with('*') ? word.starts_with(each.substr(0, each.size() - 1)) : word == each)
        return true;
    }
    word.clear();
  }
  return false;
}

bool names_head(std::string_view module) {
  return has_word(
      module, {"fc",    "head*",      "classif*",  "cls",     "linear", "logit*", "proj*", "pred*",
               "mlp",   "prototype*", "neck",      "decoder", "aux*",   "queue",  "bank",  "center",
               "temp*", "loss*",      "criterion", "optim*",  "step*",  "epoch*"});
}

bool changes_pixels(const NamedTensor& tensor, int64_t channels) {
  return normalizes_pixels(tensor, channels) || adapts_pixels(tensor, channels);
}

Weights checked_weights(const Tensors& tensors, std::vector<std::string> unexpected,
                        const Architecture& architecture, bool with_head) {
  const ParameterStore store = parameters_of(architecture);
  const Part last = with_head ? Part::kProjector : Part::kEncoder;
  for (std::string& name : unexpected) name += " is unexpected";
  std::vector<std::string> unfit;
  for (const Parameter& place : store.tensors()) {
    if (place.part > last) continue;
    const auto found = tensors.find(place.name);
    if (found == tensors.end()) {
      unfit.push_back(place.name + " is missing");
    } else if (const std::optional<std::string> why = why_unfit(found->second, place)) {
      unfit.push_back(found->second.name + " " + *why);
    }
  }
  if (!unexpected.empty() || !unfit.empty()) {
    throw InputError(fmt::format(
        "it is nearest to {} of width {}, but {}{}{}{}", architecture.name(), architecture.width,
        first_few(unexpected), unexpected.empty() || unfit.empty() ? "" : "; ", first_few(unfit),
        unfit.empty() ? ". The features would be wrong without a tensor that they depend on. If "
                        "they do not, or if --mean and --std can stand for it, save the file "
                        "without it"
                      : ""));
  }
  Weights weights = store.zeros();
  for (const Parameter& place : store.tensors()) {
    if (place.part <= last) place.from_torch(tensors.at(place.name), place.buffer_in(weights));
  }
  return weights;
}

}  // namespace simclr
