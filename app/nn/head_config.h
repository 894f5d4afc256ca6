// What lies between an encoder's features and the loss.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace simclr {

// Each enumeration comes with the names that options and files use, in the same order.
enum class Head : uint8_t { kMlp, kLinear, kLinearRelu };
inline constexpr std::array<std::string_view, 3> kHeadNames = {"mlp", "linear", "linear-relu"};

// What follows a hidden layer's product.
enum class HeadActivation : uint8_t { kNormRelu, kBiasGelu };
inline constexpr std::array<std::string_view, 2> kHeadActivationNames = {"bn-relu", "gelu"};

// What follows the last layer's. The batch norm has no scale or shift.
enum class HeadEnding : uint8_t { kBias, kNothing, kNorm };
inline constexpr std::array<std::string_view, 3> kHeadEndingNames = {"bias", "none", "bn"};

// The part of a head that the objective decides, and no option does.
struct HeadStyle {
  bool operator==(const HeadStyle&) const = default;

  HeadActivation activation = HeadActivation::kNormRelu;
  HeadEnding ending = HeadEnding::kBias;
};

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
  HeadStyle style;
  // A head has at most one of these two after its projector.
  int predictor_hidden = 0;
  int prototypes = 0;
};

}  // namespace simclr
