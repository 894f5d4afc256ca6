// The options that choose an encoder and its head.
#pragma once

#include <memory>

#include "app/cli/option_set.h"
#include "app/nn/module.h"

namespace simclr {

enum class EncoderId : uint8_t {};  // a place in the list of architecture.cpp

// Each enumeration comes with the names that options and files use, in the same order.
enum class Stem : uint8_t { kAuto, kImageNet, kCifar };
inline constexpr std::array<std::string_view, 3> kStemNames = {"auto", "imagenet", "cifar"};

enum class Head : uint8_t { kMlp, kLinear, kLinearRelu };
inline constexpr std::array<std::string_view, 3> kHeadNames = {"mlp", "linear", "linear-relu"};

inline constexpr int kMostHeadLayers = 8;
inline constexpr int kMostHiddenUnits = 32768;
inline constexpr int kMostClasses = 1 << 17;

struct HeadConfig {
  // As in "mlp" or "3-layer mlp".
  std::string describe() const;
  // What a head of this kind has where no option or file says.
  int usual_layers() const { return kind == Head::kMlp ? 2 : 1; }

  Head kind = Head::kMlp;
  int layers = 2;  // linear ones
  int hidden = 0;
  int outputs = 128;
};

struct Architecture {
  void declare(OptionSet& options, int most_outputs);
  // Fills in the defaults that depend on other options. Throws InputError.
  void resolve(const OptionSet& options, bool small_views);

  std::string_view name() const;
  void set_name(std::string_view name);
  // The encoder, as in "resnet18, width 64, cifar stem".
  std::string describe() const;

  std::unique_ptr<Encoder> make_encoder(ParameterStore& store) const;
  int features() const;

  EncoderId encoder{};
  int channels = 3;  // of its input, which the data decides
  int width = 64;
  Stem stem = Stem::kAuto;
  HeadConfig head;
};

}  // namespace simclr
