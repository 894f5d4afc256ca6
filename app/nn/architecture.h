// The options that choose an encoder and its head.
#pragma once

#include <memory>

#include "app/cli/option_set.h"
#include "app/nn/head_config.h"
#include "app/nn/module.h"
#include "app/nn/vit_config.h"

namespace simclr {

enum class EncoderId : uint8_t {};  // a place in the list of architecture.cpp

enum class Stem : uint8_t { kAuto, kImageNet, kCifar };
inline constexpr std::array<std::string_view, 3> kStemNames = {"auto", "imagenet", "cifar"};

// Under this size, views get a finer first layer and milder augmentation.
inline constexpr int kSmallView = 64;
inline constexpr int kUsualView = 224;

struct Architecture {
  // `view_size` is the field that resolve() will be given.
  void declare(OptionSet& options, int most_outputs, const int& view_size);
  // Fills in the defaults that depend on other options, and fits the views to a ViT's patches.
  // Throws InputError.
  void resolve(const OptionSet& options, int& view_size);

  std::string_view name() const;
  void set_name(std::string_view name);
  bool is_vit() const { return name().starts_with("vit"); }
  // The encoder, as in "resnet18, width 64, cifar stem".
  std::string describe() const;

  std::unique_ptr<Encoder> make_encoder(ParameterStore& store) const;
  int features() const;
  // Without the predictor or drop path. Its tensors are the first of this one's, at the same
  // places.
  Architecture teacher() const;
  // Without the settings that belong to a run, and are no part of its weights.
  Architecture trained() const;

  EncoderId encoder{};
  int channels = 3;  // of its input, which the data decides
  int width = 0;
  Stem stem = Stem::kAuto;  // this and the next are a ResNet's
  bool zero_init_residual = false;
  VitConfig vit;
  HeadConfig head;
};

}  // namespace simclr
