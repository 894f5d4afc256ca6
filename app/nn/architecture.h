#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace simclr {

// Each enumeration comes with the names that options and files use, in the same order.
enum class Depth : uint8_t { k18, k34, k50, k101, k152 };
inline constexpr std::array<std::string_view, 5> kDepthNames = {"resnet18", "resnet34", "resnet50",
                                                                "resnet101", "resnet152"};

enum class Stem : uint8_t { kAuto, kImageNet, kCifar };
inline constexpr std::array<std::string_view, 3> kStemNames = {"auto", "imagenet", "cifar"};

enum class Head : uint8_t { kMlp, kLinear, kLinearRelu };
inline constexpr std::array<std::string_view, 3> kHeadNames = {"mlp", "linear", "linear-relu"};

template <class Enum, size_t kCount>
constexpr std::string_view name_of(Enum value, const std::array<std::string_view, kCount>& names) {
  return names[static_cast<size_t>(value)];
}

constexpr bool has_bottlenecks(Depth depth) { return depth >= Depth::k50; }

constexpr std::array<int, 4> blocks_per_stage(Depth depth) {
  if (depth == Depth::k18) return {2, 2, 2, 2};
  if (depth == Depth::k101) return {3, 4, 23, 3};
  if (depth == Depth::k152) return {3, 8, 36, 3};
  return {3, 4, 6, 3};
}

struct Architecture {
  Depth depth = Depth::k18;
  int width = 64;
  Stem stem = Stem::kAuto;  // resolved before a model is laid out
  Head head = Head::kMlp;
  int projection = 128;
  int hidden = 0;  // of the MLP head

  int features() const { return width * (has_bottlenecks(depth) ? 32 : 8); }
};

}  // namespace simclr
