#include "app/nn/architecture.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/nn/resnet.h"
#include "app/nn/vit.h"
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
    {"vit_tiny", make_vit},
    {"vit_small", make_vit},
    {"vit_base", make_vit},
    {"vit_large", make_vit},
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

const VitSize& size_of_vit(const Architecture& architecture) {
  return *std::ranges::find(kVitSizes, architecture.name(), &VitSize::name);
}

// A ResNet's record is what it was before there were ViTs. A ViT's leaves out the sizes that follow
// from others, so that its config file still serves with another --arch or --image-size.
void imply_options(OptionSet& options, const Architecture& model, const int& view_size) {
  const auto imply = [&](std::string_view name, std::function<bool()> follows) {
    Option& option = options.at(name);
    option.is_implied = [&model, &option, follows = std::move(follows)] {
      return !model.is_vit() || (option.source == Source::kDefault && follows());
    };
  };
  const VitConfig& vit = model.vit;
  for (const std::string_view name : VitConfig::kOptions) imply(name, [] { return false; });
  imply("depth", [&] { return vit.depth == size_of_vit(model).depth; });
  imply("heads", [&] { return vit.heads * kUsualHeadSize == model.width; });
  imply("mlp-dim", [&] { return vit.mlp_dim == 4 * model.width; });
  imply("position-grid", [&] { return vit.position_grid * vit.patch_size == view_size; });
  options.at("width").is_implied = [&] {
    return model.is_vit() && model.width == size_of_vit(model).width;
  };
  options.at("stem").is_implied = [&] { return model.is_vit(); };
}

void resolve_resnet(const OptionSet& options, Architecture& model, int view_size) {
  for (const std::string_view name : VitConfig::kOptions) {
    if (!options.given(name)) continue;
    throw InputError(
        fmt::format("--{} is an option of ViTs, but --arch is {}", name, model.name()));
  }
  if (model.width == 0) model.width = kUsualResNetWidth;
  if (model.width > kWidestResNet) {
    throw InputError(
        fmt::format("--width needs at most {} for a ResNet, not {}", kWidestResNet, model.width));
  }
  if (model.stem == Stem::kAuto)
    model.stem = view_size < kSmallView ? Stem::kCifar : Stem::kImageNet;
}

void resolve_vit(const OptionSet& options, Architecture& model, int& view_size) {
  if (model.stem != Stem::kAuto) {
    throw InputError(
        fmt::format("--stem {} is for ResNets, but --arch is {}; leave it out, or give --stem auto",
                    name_of(model.stem, kStemNames), model.name()));
  }
  if (model.zero_init_residual)
    throw InputError(
        fmt::format("--zero-init-residual is for ResNets, but --arch is {}", model.name()));
  const VitSize& size = size_of_vit(model);
  if (model.width == 0) model.width = size.width;
  if (model.vit.patch_size == 0) model.vit.patch_size = view_size < kSmallView ? 4 : 16;
  view_size = model.vit.fitted_view_size(view_size, options.given("image-size"));
  model.vit.resolve(size, model.width, view_size);
}

}  // namespace

void Architecture::declare(OptionSet& options, int most_outputs, const int& view_size) {
  options.choice("arch", encoder, kEncoderNames, "Encoder architecture");
  options
      .number("width", width, at_least(8, kWidestLayerNorm),
              "Number of channels in a ResNet's first stage, or in a ViT's tokens; must be a "
              "multiple of 8")
      .by_default("64 for a ResNet; 192, 384, 768 or 1024 for a ViT");
  options.choice("stem", stem, kStemNames,
                 "First layers of the ResNet. imagenet is a 7x7 convolution with max pooling, "
                 "cifar is a 3x3 convolution without it, and auto picks cifar under 64 px");
  options.flag("zero-init-residual", zero_init_residual,
               "Start the scale of the last batch norm in each of a ResNet's blocks at zero");
  vit.declare(options);
  options.choice("head", head.kind, kHeadNames, "Projection head between the encoder and the loss");
  options.number("head-layers", head.layers, at_least(1, kMostHeadLayers),
                 "Number of linear layers in the projection head, from 1 to 8, with batch norm and "
                 "a ReLU between them, or for dino a GELU. With 1 the head is linear");
  options.number("proj-dim", head.outputs, at_least(1, most_outputs),
                 "Output dimension of the projection head");
  options
      .number("proj-hidden", head.hidden, at_least(1, kMostHiddenUnits),
              "Hidden dimension of the MLP projection head")
      .by_default("the encoder's feature dimension");
  options
      .number("pred-hidden", head.predictor_hidden, at_least(1, kMostHiddenUnits),
              "Hidden dimension of the predictor of byol and mocov3")
      .by_default("4096");
  options
      .number("prototypes", head.prototypes, at_least(2, kMostClasses),
              "Number of outputs of dino's last layer")
      .by_default("65536");
  imply_options(options, *this, view_size);
}

void Architecture::resolve(const OptionSet& options, int& view_size) {
  if (width % kChannelMultiple != 0) {
    throw InputError(
        fmt::format("--width needs a multiple of {}, not {}", kChannelMultiple, width));
  }
  is_vit() ? resolve_vit(options, *this, view_size) : resolve_resnet(options, *this, view_size);
  if (head.hidden == 0) head.hidden = features();
  reconcile_layers(options, head);
}

std::string_view Architecture::name() const { return name_of(encoder, kEncoderNames); }

void Architecture::set_name(std::string_view name) {
  encoder = static_cast<EncoderId>(std::ranges::find(kEncoderNames, name) - kEncoderNames.begin());
}

std::string Architecture::describe() const {
  const std::string inputs = channels == 3 ? "" : " for " + counted(channels, "channel");
  if (!is_vit())
    return fmt::format("{}, width {}, {} stem{}", name(), width, name_of(stem, kStemNames), inputs);
  return fmt::format(
      "{}, width {}, {}, {}, {}{}{}{} px patches{}", name(), width, counted(vit.depth, "block"),
      vit.heads > 0 ? counted(vit.heads, "attention head") : "an unknown number of heads",
      vit.layer_scale > 0 ? "LayerScale, " : "",
      vit.registers > 0 ? counted(vit.registers, "register") + ", " : "",
      vit.pool == Pooling::kAverage ? "mean pooling, " : "", vit.patch_size, inputs);
}

std::unique_ptr<Encoder> Architecture::make_encoder(ParameterStore& store) const {
  return kEncoders.at(static_cast<size_t>(encoder)).make(store, *this);
}

Architecture Architecture::teacher() const {
  Architecture result = *this;
  result.head.predictor_hidden = 0;
  result.vit.drop_path = 0;
  return result;
}

Architecture Architecture::trained() const {
  Architecture result = *this;
  result.zero_init_residual = false;
  result.vit.drop_path = 0;
  result.vit.freezes_embedding = false;
  return result;
}

int Architecture::features() const {
  ParameterStore unused;
  return make_encoder(unused)->features();
}

}  // namespace simclr
