#include "app/nn/vit_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/util/input_error.h"
#include "kernels/ops/attention.h"

namespace simclr {

void VitConfig::declare(OptionSet& options) {
  options
      .number("patch-size", patch_size, at_least(1, kLargestPatch),
              "Side length in pixels of a ViT's patches; must divide --image-size")
      .by_default("16, or 4 under 64 px");
  options.number("depth", depth, at_least(1, kMostBlocks), "Number of a ViT's blocks")
      .by_default("12, or 24 for vit_large");
  options
      .number("mlp-dim", mlp_dim, at_least(8, kWidestMlp),
              "Hidden dimension of the MLP in a ViT's blocks; must be a multiple of 8")
      .by_default("4 times the width");
  options.number("registers", registers, at_least(0, kMostRegisters),
                 "Number of a ViT's register tokens");
  options.number("layer-scale", layer_scale, at_least(0, 1),
                 "Initial value of a ViT's LayerScale, such as 1e-5; 0 leaves LayerScale out");
  options.number("drop-path", drop_path, at_least(0, 0.9),
                 "Probability that a view skips a branch of a ViT's last block in training. It "
                 "rises linearly from 0 in the first block");
  options.choice("pool", pool, kPoolingNames,
                 "A ViT's features: the class token, or the mean of the patch tokens");
  options.choice("positions", positions, kPositionsNames,
                 "The tokens of a ViT that have a learned position embedding");
  options
      .number("position-grid", position_grid, at_least(1, kLargestGrid),
              "Side length, in patches, of a ViT's grid of position embeddings")
      .by_default("that of the views");
  options.flag("freeze-embedding", freezes_embedding,
               "Keep a ViT's patch projection and position embeddings as they start. Without "
               "--init that is a random projection and sine-cosine positions, as in MoCo v3");
  declare_unseen(options);
}

void VitConfig::declare_unseen(OptionSet& options) {
  options
      .number("heads", heads, at_least(1, 256),
              "Number of a ViT's attention heads. A head's size must be a multiple of 8, up to 128")
      .by_default("the width / 64");
  options.choice("position-resize", position_resize, kPositionResizeNames,
                 "How a ViT's position embeddings are resized for another image size: as timm "
                 "does (antialias), as transformers does (bicubic), or as DINO's code does");
  options.number("norm-eps", epsilon, at_least(1e-30, 1), "Epsilon of a ViT's LayerNorm");
}

void VitConfig::resolve(const VitSize& size, int width, int view_size) {
  if (depth == 0) depth = size.depth;
  if (mlp_dim == 0) mlp_dim = 4 * width;
  if (position_grid == 0) position_grid = view_size / patch_size;
  if (mlp_dim % kChannelMultiple != 0) {
    throw InputError(
        fmt::format("--mlp-dim needs a multiple of {}, not {}", kChannelMultiple, mlp_dim));
  }
  if (heads == 0 && width % kUsualHeadSize != 0) {
    throw InputError(fmt::format("a ViT of width {} cannot have heads of {} channels; give --heads",
                                 width, kUsualHeadSize));
  }
  if (heads == 0) heads = width / kUsualHeadSize;
  check_heads(width);
}

void VitConfig::check_heads(int width, std::string_view origin) const {
  if (heads > 0 && heads <= width && width % (heads * kChannelMultiple) == 0 &&
      width / heads <= kLargestHeadSize)
    return;
  throw InputError(fmt::format(
      "{}, {}, gives heads of {:g} channels at width {}, but a head's size must be a multiple of "
      "{}, up to {}",
      origin, heads, static_cast<double>(width) / heads, width, kChannelMultiple,
      kLargestHeadSize));
}

int VitConfig::fitted_view_size(int view_size, bool was_chosen, std::string_view option) const {
  const int fitted = std::max(view_size / patch_size, 1) * patch_size;
  if (was_chosen && fitted != view_size) {
    throw InputError(
        fmt::format("{} {} is not a multiple of the ViT's patch size, {}; choose {} or {}", option,
                    view_size, patch_size, fitted, fitted + patch_size));
  }
  if (fitted / patch_size > kLargestGrid) {
    throw InputError(fmt::format(
        "views of {} px have {} patches of {} px along a side, but a ViT takes at most {}", fitted,
        fitted / patch_size, patch_size, kLargestGrid));
  }
  return fitted;
}

}  // namespace simclr
