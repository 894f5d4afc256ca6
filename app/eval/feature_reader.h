// Runs a list of images through an InferenceNetwork, on all ranks.
//
// The list is cut into blocks by its length alone, and the ranks take the blocks in turn. So every
// pass has the same images, and gives the same bits, on any number of ranks.
#pragma once

#include "app/eval/context.h"
#include "app/loader/batch_loader.h"
#include "app/loader/labelled_images.h"
#include "app/loader/read_warning_log.h"
#include "app/nn/inference_network.h"

namespace simclr {

// One row per image.
struct FeatureBlock {
  int64_t first = 0;  // position in the list
  std::vector<float> values;
  std::vector<int32_t> labels;  // kNoLabel for an unreadable image, whose row is zeros

  int rows() const { return static_cast<int>(labels.size()); }
  auto fields() { return std::tie(first, values, labels); }
};

struct Features {
  int64_t blocks() const { return (count + block_rows - 1) / block_rows; }

  int64_t count = 0;  // on all ranks
  int width = 0;
  int64_t block_rows = 1;
  std::vector<FeatureBlock> own;  // blocks rank, rank + ranks, and so on
};

// Collective. Whether the images that could be read are of two classes or more.
bool has_several_classes(const World& world, const Features& features);

// Collective. In the order of the list, on every rank.
FeatureBlock gather_readable_rows(const World& world, const Features& features);

// On all ranks.
class NonFiniteFeatures : public AgreedInputError {
 public:
  using AgreedInputError::AgreedInputError;
};

// A data set, with the log of its unreadable images, which evaluation leaves out.
struct EvalData {
  EvalData(Console& console, const Dataset& dataset, std::string consequence = "It is left out")
      : dataset(dataset), read_warnings(console, dataset, std::move(consequence)) {}

  const Dataset& dataset;
  ReadWarningLog read_warnings;
};

class FeatureReader {
 public:
  // What a row holds: the network's output for each of these views, one after the other.
  struct Views {
    InferenceNetwork::Output output = InferenceNetwork::Output::kFeatures;
    std::vector<AugmentConfig> augment{AugmentConfig()};
    SlotFiller::Random random;  // without it, a view is of the whole image
  };

  // Allocates and prepares all that reading will need on the device.
  FeatureReader(EvalContext& context, const InferenceNetwork& network, const ViewFormat& format,
                EvalData& data, LabelledImages list, const Views& views);
  FeatureReader(EvalContext& context, const InferenceNetwork& network, const ViewFormat& format,
                EvalData& data, LabelledImages list)
      : FeatureReader(context, network, format, data, std::move(list), Views()) {}

  int width() const { return width_; }
  int64_t size() const { return list_.size(); }
  // Of the features that read() gives.
  int64_t block_rows() const { return passes_per_block_ * pass_images_; }
  const Memory& memory() const { return memory_; }
  // Of this rank's share of read(), at most.
  int64_t host_bytes() const;

  // Both are collective, and throw NonFiniteFeatures. All ranks call `use` equally often, each with
  // the rows of its next pass; there may be none.
  void stream(const std::function<void(const FeatureBlock&)>& use);
  Features read();

 private:
  // Of the pass that a rank makes in a round; the end of the list, or beyond, if it makes none.
  int64_t first_position(int64_t round, int rank) const;
  int64_t rounds(int rank) const;
  BatchSource batch_source(const Views& views) const;
  FeatureBlock run_pass(const Batch& batch, int64_t first) const;

  EvalContext& context_;
  const InferenceNetwork& network_;
  InferenceNetwork::Output output_;
  ViewFormat format_;
  EvalData& data_;
  LabelledImages list_;
  int rank_;
  int ranks_;
  int views_per_image_;
  int width_;
  int pass_images_;
  int64_t passes_per_block_;
  Memory memory_;
  BatchLoader loader_;
};

}  // namespace simclr
