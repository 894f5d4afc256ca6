#include "app/eval/feature_reader.h"

#include <algorithm>
#include <limits>

#include "kernels/widen.h"

namespace simclr {
namespace {

// Enough blocks to share out, each large enough for a fast matrix product.
int64_t passes_per_block(int64_t images, int pass_images) {
  constexpr int64_t kLeastBlocks = 32;
  constexpr int64_t kMostRows = 4096;
  return std::max<int64_t>(std::min(images / kLeastBlocks, kMostRows) / pass_images, 1);
}

}  // namespace

bool has_several_classes(const World& world, const Features& features) {
  int32_t lowest = std::numeric_limits<int32_t>::max();
  int32_t highest = kNoLabel;
  for (const FeatureBlock& block : features.own) {
    for (const int32_t label : block.labels) {
      if (label != kNoLabel) lowest = std::min(lowest, label);
      highest = std::max(highest, label);
    }
  }
  const int64_t lowest_of_all = -world.all_reduce_max(-lowest);
  return world.all_reduce_max(highest) > lowest_of_all;
}

FeatureBlock gather_readable_rows(const World& world, const Features& features) {
  FeatureBlock all;
  for (int64_t round = 0; round * world.size() < features.blocks(); ++round) {
    const bool has_block = round < std::ssize(features.own);
    for (const FeatureBlock& block :
         world.all_gather(has_block ? features.own[round] : FeatureBlock())) {
      for (int row = 0; row < block.rows(); ++row) {
        if (block.labels[row] == kNoLabel) continue;
        const auto first = block.values.begin() + int64_t{row} * features.width;
        all.values.insert(all.values.end(), first, first + features.width);
        all.labels.push_back(block.labels[row]);
      }
    }
  }
  return all;
}

FeatureReader::FeatureReader(EvalContext& context, const InferenceNetwork& network,
                             const ViewFormat& format, EvalData& data, LabelledImages list,
                             const Views& views)
    : context_(context),
      network_(network),
      output_(views.output),
      format_(format),
      data_(data),
      list_(std::move(list)),
      rank_(context.world.rank()),
      ranks_(context.world.size()),
      views_per_image_(static_cast<int>(views.augment.size())),
      width_(views_per_image_ * network.width(output_)),
      pass_images_(std::min<int64_t>(network.most_views() / views_per_image_, list_.size())),
      passes_per_block_(passes_per_block(list_.size(), pass_images_)),
      memory_(*context.device.backend),
      loader_(memory_, data.dataset, batch_source(views)) {
  network.prepare(views_per_image_ * pass_images_, output_);
  if (const auto rest = static_cast<int>(list_.size() % pass_images_); rest > 0)
    network.prepare(views_per_image_ * rest, output_);
}

BatchSource FeatureReader::batch_source(const Views& views) const {
  BatchSource source{pass_images_, {{network_.view_size(), views.augment}}, [this](int64_t round) {
                       const int64_t first = first_position(round, rank_);
                       const auto begin = list_.images.begin();
                       return std::vector(begin + first,
                                          begin + std::min(first + pass_images_, list_.size()));
                     }};
  source.resize = format_.resize;
  if (!views.random) return source;
  source.random = [random = views.random](int64_t /*round*/, int64_t image, int view) {
    return random(image, view);
  };
  return source;
}

int64_t FeatureReader::first_position(int64_t round, int rank) const {
  const int64_t block = round / passes_per_block_ * ranks_ + rank;
  return (block * passes_per_block_ + round % passes_per_block_) * pass_images_;
}

int64_t FeatureReader::rounds(int rank) const {
  int64_t count = 0;
  while (first_position(count, rank) < list_.size()) ++count;
  return count;
}

int64_t FeatureReader::host_bytes() const {
  return rounds(0) * pass_images_ * width_ * int64_t{sizeof(float)};
}

FeatureBlock FeatureReader::run_pass(const Batch& batch, int64_t first) const {
  Backend& backend = *context_.device.backend;
  const auto views = static_cast<int>(batch.params[0].size());
  backend.run(format_.operation(batch.images, batch.kind, batch.params[0], network_.views(views)));
  const Tensor out = network_.run(views, output_);

  const auto labels = std::span(list_.labels).subspan(first, batch.indices.size());
  FeatureBlock block{first, download_as_floats(backend, out), {labels.begin(), labels.end()}};
  for (int row = 0; row < block.rows(); ++row) {
    if (!is_replaced(batch.read_warnings, batch.indices[row])) continue;
    block.labels[row] = kNoLabel;
    std::fill_n(&block.values[int64_t{row} * width_], width_, 0.0F);
  }
  return block;
}

void FeatureReader::stream(const std::function<void(const FeatureBlock&)>& use) {
  const World& world = context_.world;
  const int64_t own_rounds = rounds(rank_);
  const int64_t all_rounds = rounds(0);
  loader_.start(0, own_rounds);
  for (int64_t round = 0, done = 0; round < all_rounds; ++round) {
    Batch batch;
    world.sync_errors([&] {
      const Heartbeat::During reading(world.heartbeat(), Activity::kReadingData);
      if (round < own_rounds) batch = loader_.next();
    });
    data_.read_warnings.record(world, batch.read_warnings);
    FeatureBlock block;
    if (round < own_rounds) {
      block = run_pass(batch, first_position(round, rank_));
      loader_.release();
    }
    const bool finite = std::all_of(block.values.begin(), block.values.end(),
                                    [](float value) { return std::isfinite(value); });
    if (world.all_reduce_max(finite ? 0 : 1) != 0) {
      throw NonFiniteFeatures(
          context_.device.backend->activation_type() == DType::kF16
              ? "the features overflow fp16; use --precision fp32 or bf16"
              : "the features are not finite: the weights or running statistics are damaged");
    }
    use(block);
    done += world.all_reduce_sum(block.rows());
    context_.advance("Encoding images", done, list_.size());
  }
}

Features FeatureReader::read() {
  Features features{list_.size(), width_, block_rows()};
  stream([&](const FeatureBlock& pass) {
    if (pass.rows() == 0) return;
    if (pass.first % features.block_rows == 0) {
      features.own.push_back({pass.first});
      features.own.back().values.reserve(features.block_rows * width_);
    }
    FeatureBlock& block = features.own.back();
    block.values.insert(block.values.end(), pass.values.begin(), pass.values.end());
    block.labels.insert(block.labels.end(), pass.labels.begin(), pass.labels.end());
  });
  return features;
}

}  // namespace simclr
