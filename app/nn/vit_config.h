// The options of a Vision Transformer, beside its width.
#pragma once

#include "app/cli/option_set.h"

namespace simclr {

struct VitSize {
  std::string_view name;
  int width;
  int depth;
};

inline constexpr std::array<VitSize, 4> kVitSizes{{{"vit_tiny", 192, 12},
                                                   {"vit_small", 384, 12},
                                                   {"vit_base", 768, 12},
                                                   {"vit_large", 1024, 24}}};

inline constexpr int kUsualHeadSize = 64;
inline constexpr double kUsualLayerScale = 1e-5;
inline constexpr int kLargestPatch = 64;
inline constexpr int kMostBlocks = 64;
inline constexpr int kMostRegisters = 64;
inline constexpr int kWidestMlp = 16384;
inline constexpr int kLargestGrid = 256;  // of patches, along a side

// The features are the class token, or the mean of the patches' tokens; either then normalised.
enum class Pooling : uint8_t { kToken, kAverage };
inline constexpr std::array<std::string_view, 2> kPoolingNames = {"token", "avg"};

// The tokens that have a learned position.
enum class Positions : uint8_t { kAll, kPatches };
inline constexpr std::array<std::string_view, 2> kPositionsNames = {"all", "patches"};

// As timm does it; as transformers does; and as DINO's own code does.
enum class PositionResize : uint8_t { kAntialias, kBicubic, kDino };
inline constexpr std::array<std::string_view, 3> kPositionResizeNames = {"antialias", "bicubic",
                                                                         "dino"};

// Sizes of 0 are filled in by resolve().
struct VitConfig {
  // Every option that declare() adds.
  static constexpr auto kOptions = std::to_array<std::string_view>(
      {"patch-size", "depth", "heads", "mlp-dim", "registers", "layer-scale", "drop-path", "pool",
       "positions", "position-grid", "position-resize", "norm-eps", "freeze-embedding"});

  void declare(OptionSet& options);
  // Only those that the shapes of a file's tensors do not reveal.
  void declare_unseen(OptionSet& options);
  // Throws InputError.
  void resolve(const VitSize& size, int width, int view_size);
  void check_heads(int width, std::string_view origin = "--heads") const;
  // The size itself, or for one that nobody chose, the largest multiple of the patch size within
  // it.
  int fitted_view_size(int view_size, bool was_chosen,
                       std::string_view option = "--image-size") const;

  int prefix_tokens() const { return 1 + registers; }

  int patch_size = 0;
  int depth = 0;
  int heads = 0;
  int mlp_dim = 0;
  int registers = 0;
  int position_grid = 0;   // the side of the learned grid
  double layer_scale = 0;  // its first value; 0 if there is none
  double drop_path = 0;    // in the last block
  double epsilon = 1e-6;
  bool freezes_embedding = false;
  Pooling pool = Pooling::kToken;
  Positions positions = Positions::kAll;
  PositionResize position_resize = PositionResize::kAntialias;
};

}  // namespace simclr
