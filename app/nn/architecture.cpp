#include "app/nn/architecture.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/nn/resnet.h"
#include "io/util/text.h"

namespace simclr {
namespace {

struct EncoderEntry {
  std::string_view name;
  std::unique_ptr<Encoder> (*make)(ParameterStore&, const Architecture&);
};

// The list of encoders. The first is the default.
constexpr auto kEncoders = std::to_array<EncoderEntry>({
    {"resnet18", make_resnet},
    {"resnet34", make_resnet},
    {"resnet50", make_resnet},
    {"resnet101", make_resnet},
    {"resnet152", make_resnet},
});

constexpr auto kEncoderNames = [] {
  std::array<std::string_view, kEncoders.size()> names;
  std::ranges::transform(kEncoders, names.begin(), &EncoderEntry::name);
  return names;
}();

// Where --head and --head-layers disagree, the one from the later source decides.
void reconcile_layers(const OptionSet& options, HeadConfig& head) {
  if ((head.kind == Head::kMlp) == (head.layers > 1)) return;
  if (!options.given("head-layers") || options.source("head-layers") < options.source("head")) {
    head.layers = head.usual_layers();
  } else if (head.kind == Head::kMlp) {
    head.kind = Head::kLinear;
  } else if (options.source("head-layers") > options.source("head")) {
    head.kind = Head::kMlp;
  } else {
    throw InputError(fmt::format("--head {} has one layer; --head-layers {} needs --head mlp",
                                 name_of(head.kind, kHeadNames), head.layers));
  }
}

}  // namespace

std::string HeadConfig::describe() const {
  const std::string name(name_of(kind, kHeadNames));
  return kind == Head::kMlp && layers != 2 ? fmt::format("{}-layer {}", layers, name) : name;
}

void Architecture::declare(OptionSet& options, int most_outputs) {
  options.choice("arch", encoder, kEncoderNames, "Encoder architecture");
  options.number("width", width, at_least(8, 1024),
                 "Number of channels in the ResNet's first stage; must be a multiple of 8");
  options.choice("stem", stem, kStemNames,
                 "First layers of the ResNet. imagenet is a 7x7 convolution with max pooling, "
                 "cifar is a 3x3 convolution without it, and auto picks cifar under 64 px");
  options.choice("head", head.kind, kHeadNames, "Projection head between the encoder and the loss");
  options.number("head-layers", head.layers, at_least(1, kMostHeadLayers),
                 "Number of linear layers in the projection head, from 1 to 8, with batch norm and "
                 "a ReLU between them. With 1 the head is linear");
  options.number("proj-dim", head.outputs, at_least(1, most_outputs),
                 "Output dimension of the projection head");
  options
      .number("proj-hidden", head.hidden, at_least(1, kMostHiddenUnits),
              "Hidden dimension of the MLP projection head")
      .by_default("the encoder's feature dimension");
}

void Architecture::resolve(const OptionSet& options, bool small_views) {
  if (width % kChannelMultiple != 0) {
    throw InputError(
        fmt::format("--width needs a multiple of {}, not {}", kChannelMultiple, width));
  }
  if (stem == Stem::kAuto) stem = small_views ? Stem::kCifar : Stem::kImageNet;
  if (head.hidden == 0) head.hidden = features();
  reconcile_layers(options, head);
}

std::string_view Architecture::name() const { return name_of(encoder, kEncoderNames); }

void Architecture::set_name(std::string_view name) {
  encoder = static_cast<EncoderId>(std::ranges::find(kEncoderNames, name) - kEncoderNames.begin());
}

std::string Architecture::describe() const {
  return fmt::format("{}, width {}, {} stem{}", name(), width, name_of(stem, kStemNames),
                     channels == 3 ? "" : " for " + counted(channels, "channel"));
}

std::unique_ptr<Encoder> Architecture::make_encoder(ParameterStore& store) const {
  return kEncoders.at(static_cast<size_t>(encoder)).make(store, *this);
}

int Architecture::features() const {
  ParameterStore unused;
  return make_encoder(unused)->features();
}

}  // namespace simclr
