#include "app/train/validator.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "app/eval/overlap.h"
#include "app/loader/data_options.h"
#include "io/dataset/infer/classes.h"

namespace simclr {
namespace {

// In the data's order, which reads fastest.
LabelledImages at_most(const LabelledImages& all, int64_t most) {
  if (all.size() <= most) return all;
  std::vector<int64_t> positions = choose_at_most(all.size(), most);
  std::sort(positions.begin(), positions.end());
  return all.at(positions);
}

int views_per_pass(const TrainConfig& config, const ValidationImages& images, DType type) {
  // No more than training is likely to hold, so that a small run stays small.
  const int64_t at_once = config.micro_batch > 0 ? config.micro_batch : config.batch_size;
  return std::min<int64_t>(
      {FoldedEncoder::usual_views(config.architecture, config.format.size, type), 2 * at_once,
       2 * std::max(images.dataset.size(), images.references.size())});
}

// Collective. In the order of the list, on every rank.
std::vector<float> gather_readable_rows(const World& world, const Features& features) {
  const FeatureBlock none;
  std::vector<float> all;
  for (int64_t round = 0; round * world.size() < features.blocks(); ++round) {
    const FeatureBlock& block = round < std::ssize(features.own) ? features.own[round] : none;
    std::vector<float> own;
    for (int row = 0; row < block.rows(); ++row) {
      const auto first = block.values.begin() + int64_t{row} * features.width;
      if (block.labels[row] != kNoLabel) own.insert(own.end(), first, first + features.width);
    }
    for (const std::vector<float>& rows : all_gather_values<float>(world, own))
      all.insert(all.end(), rows.begin(), rows.end());
  }
  return all;
}

}  // namespace

ValidationImages::ValidationImages(const World& world, Console& console, const Dataset& training,
                                   Dataset validation, const ValidationOptions& options)
    : dataset(std::move(validation)),
      data(console, dataset),
      training_data(console, training),
      most_images(std::min(options.most_images, dataset.size())) {
  if (dataset.size() < 2) throw AgreedInputError("--val-data needs at least 2 images");
  Labels labels = dataset.labels();
  const LabelledImages labelled = labelled_images(training.labels().values);
  std::string doubt;
  if (labelled.size() > 0 && !labels.values.empty()) {
    if (std::optional<MatchedClasses> matched = match_classes(training.labels(), labels)) {
      labels = std::move(matched->labels);
      doubt = std::move(matched->doubt);
      references = at_most(labelled, options.most_references);
    }
  }
  queries = at_most(labelled_images(labels.values), most_images);
  classes = static_cast<int>(labels.class_names.size());
  if (options.most_references == 0 || queries.size() < 2) queries = references = {};

  announce_data(console, "Validation", dataset);
  warn_of_overlap(world, console, {training, {}, "--data"}, {dataset, {}, "--val-data"});
  if (queries.has_one_class()) {
    console.warn(fmt::format(
        "the k-NN monitor is off, because all {} that it would classify are of one class, '{}'. "
        "If --val-data has its labels in a file, name that with --val-labels",
        counted(queries.size(), "validation image"), labels.class_names[queries.labels[0]]));
    queries = references = {};
  } else if (queries.size() > 0 && (labelled.has_one_class() || references.has_one_class())) {
    console.warn(fmt::format(
        "the k-NN monitor is off, because the training images that it would search are all of one "
        "class. {}",
        labelled.has_one_class() ? "Name their labels with --labels; with --labels none, the "
                                   "validation images are classified by each other"
                                 : "Raise --knn-images"));
    queries = references = {};
  } else if (references.size() > 0) {
    if (!doubt.empty()) console.warn("of the classes of --data and --val-data, " + doubt);
    console.say(fmt::format("k-NN monitor: {} of them among {}", queries.size(),
                            counted(references.size(), "training image")));
  } else if (queries.size() > 0) {
    console.say(fmt::format("k-NN monitor: {} of them among each other, since --data has {}",
                            queries.size(), labelled.size() > 0 ? "other classes" : "no labels"));
  }
}

Validator::Validator(EvalContext& context, ValidationImages& images, const TrainConfig& config)
    : context_(context),
      layout_(config.architecture),
      temperature_(static_cast<float>(config.temperature)),
      classes_(images.classes),
      batch_size_(std::min<int64_t>(config.batch_size, images.most_images)),
      memory_(*context.device.backend),
      encoder_(memory_, layout_,
               views_per_pass(config, images, memory_.backend().activation_type()),
               config.format.size) {
  // Shuffled, because a batch of one class has harder negatives.
  LabelledImages shuffled{
      choose_at_most(images.dataset.size(), images.most_images / batch_size_ * batch_size_)};
  shuffled.labels.resize(shuffled.size());
  pairs_.emplace(context, encoder_, config.format, images.data, std::move(shuffled),
                 [views = config.views](int64_t image, int view, int height, int width) {
                   return sample_augment_params(
                       views, RandomStream(0, Purpose::kValidationViews, image, view), height,
                       width);
                 });
  if (images.queries.size() > 0)
    queries_.emplace(context, encoder_, config.format, images.data, images.queries);
  if (images.references.size() > 0)
    references_.emplace(context, encoder_, config.format, images.training_data, images.references);
}

int64_t Validator::device_bytes() const {
  int64_t bytes = memory_.total_bytes();
  for (const auto* reader : {&pairs_, &queries_, &references_})
    bytes += *reader ? (*reader)->memory().total_bytes() : 0;
  return bytes;
}

int64_t Validator::host_bytes() const {
  int64_t bytes = 2 * layout_.weight_count * int64_t{sizeof(float)};  // as they come, and folded
  for (const auto* reader : {&queries_, &references_})
    bytes += *reader ? (*reader)->host_bytes() : 0;
  return bytes;
}

Validation Validator::run(const Weights& weights) {
  encoder_.load(weights);
  Validation result;
  if (queries_) result.knn_top1 = NAN;
  try {
    measure_loss(weights, result);
    if (queries_) result.knn_top1 = measure_knn();
  } catch (const NonFiniteFeatures&) {
    // Running statistics lag early in a run, and that is no reason to end it.
    if (!std::exchange(warned_, true))
      context_.console.warn("a validation gave no result, because its features were not finite");
  }
  return result;
}

void Validator::measure_loss(const Weights& weights, Validation& result) {
  const World& world = context_.world;
  const int width = layout_.projection.stored.n;
  // Every rank gets all projections, and they take the batches in turn.
  std::vector<float> projections = gather_readable_rows(world, pairs_->read());
  const int64_t images = std::ssize(projections) / pairs_->width();
  if (images < 2) return;
  const auto views = static_cast<int>(2 * std::min<int64_t>(batch_size_, images));
  const int64_t batches = 2 * images / views;

  const LossShape shape{views, width, 0, views};
  std::vector<float> z(int64_t{shape.rows} * width);
  std::vector<float> per_row(shape.rows);
  std::vector<double> totals(batches * kLossTotals);
  Backend& host = context_.host();
  host.prepare(ContrastiveForward{shape});
  for (int64_t first = 0; first < batches; first += world.size()) {
    if (const int64_t batch = first + world.rank(); batch < batches) {
      host.run(L2Normalize{{&projections[batch * z.size()], DType::kF32, {shape.rows, 1, 1, width}},
                           layout_.projection_bias.of(std::span(weights.trained)),
                           layout_.architecture.head == Head::kLinearRelu,
                           z,
                           per_row});
      host.run(ContrastiveForward{shape, temperature_, z, per_row,
                                  std::span(totals).subspan(batch * kLossTotals, kLossTotals)});
    }
    context_.advance("Validation loss: batch", first + 1, batches);
  }
  world.all_reduce_sum(totals);
  result.loss = result.top1 = 0;
  for (int64_t batch = 0; batch < batches; ++batch) {
    result.loss += totals[batch * kLossTotals + kLossSum] / (batches * views);
    result.top1 += totals[batch * kLossTotals + kCorrectCount] / (batches * views);
  }
}

std::optional<double> Validator::measure_knn() {
  Features queries = queries_->read();
  normalise_rows(queries);
  std::optional<Features> references;
  if (references_) normalise_rows(references.emplace(references_->read()));
  const Features& searched = references ? *references : queries;
  if (has_several_classes(context_.world, queries) && has_several_classes(context_.world, searched))
    return knn_accuracy(context_, searched, queries, classes_, {}).top1();
  if (!std::exchange(warned_of_classes_, true))
    context_.console.warn(
        "the k-NN monitor is off, because the images that can be read are of one class");
  return std::nullopt;
}

}  // namespace simclr
