#include "app/train/validator.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "app/eval/effective_rank.h"
#include "app/eval/overlap.h"
#include "app/loader/data_options.h"
#include "io/dataset/infer/classes.h"
#include "kernels/dry_run_backend.h"

namespace simclr {
namespace {

using Output = InferenceNetwork::Output;

// In the data's order, which reads fastest.
LabelledImages at_most(const LabelledImages& all, int64_t most) {
  if (all.size() <= most) return all;
  std::vector<int64_t> positions = choose_at_most(all.size(), most);
  std::sort(positions.begin(), positions.end());
  return all.at(positions);
}

int views_per_pass(const TrainConfig& config, const ViewGroup& group,
                   const ValidationImages& images, const Device& device) {
  // No more than training is likely to hold, so that a small run stays small.
  const int64_t at_once = config.micro_batch > 0 ? config.micro_batch : config.batch_size;
  const int64_t most = std::min(at_once, std::max(images.dataset.size(), images.references.size()));
  const int usual = InferenceNetwork::usual_views(
      config.architecture, group.size, device.backend->activation_type(), device.gpu.has_value());
  return static_cast<int>(std::clamp<int64_t>(usual, group.count(), group.count() * most));
}

// Every rank holds the embeddings of all of them, so wide ones are taken of fewer.
int64_t most_loss_images(const TrainConfig& config, const ObjectiveSpec& spec,
                         int64_t most_images) {
  constexpr int64_t kUsualValues = 4096;  // of one image
  int64_t values = 0;
  for (const ViewGroup& group : spec.views)
    values += int64_t{group.count()} * config.architecture.head.outputs;
  return std::max<int64_t>(most_images * kUsualValues / std::max(values, kUsualValues),
                           config.batch_size);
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
  warn_of_overlap(world, console, {{training}, "--data"}, {{dataset}, "--val-data"});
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
    : context_(context), images_(images), config_(config), spec_(config.make_objective()->spec()) {
  const int batch = config_.batch_size = std::min<int64_t>(config.batch_size, images.most_images);
  // Shuffled, because a batch of one class has harder negatives. In place of a label each image
  // carries its position here, which tells which ones could be read.
  loss_images_ = choose_at_most(
      images.dataset.size(), most_loss_images(config_, spec_, images.most_images) / batch * batch);
  LabelledImages list{loss_images_, std::vector<int32_t>(loss_images_.size())};
  std::iota(list.labels.begin(), list.labels.end(), 0);

  Backend& backend = *context.device.backend;
  const auto add_network = [&](const Architecture& architecture, const ViewGroup& group,
                               int first_view) {
    networks_.emplace_back(backend, architecture,
                           views_per_pass(config, group, images, context.device), group.size);
    const FeatureReader::Views views{
        spec_.normalizes ? Output::kNormalizedEmbeddings : Output::kEmbeddings, group.views,
        [first_view](int64_t image, int view) {
          return RandomStream(0, Purpose::kValidationViews, image, first_view + view);
        }};
    embedders_.emplace_back(context, networks_.back(), config.format, images.data, list, views);
  };
  int first_view = 0;
  for (const ViewGroup& group : spec_.views) {
    add_network(config.architecture, group, first_view);
    first_view += group.count();
  }
  if (spec_.teacher) add_network(config.architecture.teacher(), spec_.views.front(), 0);

  const InferenceNetwork& network =
      spec_.teacher && spec_.teacher->is_evaluated ? networks_.back() : networks_.front();
  if (images.queries.size() < images.most_images) {
    std::vector<int64_t> chosen = choose_at_most(images.dataset.size(), images.most_images);
    std::ranges::sort(chosen);
    sample_.emplace(context, network, config.format, images.data,
                    LabelledImages{chosen, std::vector<int32_t>(chosen.size())});
  }
  if (images.queries.size() > 0)
    queries_.emplace(context, network, config.format, images.data, images.queries);
  if (images.references.size() > 0)
    references_.emplace(context, network, config.format, images.training_data, images.references);
  if (queries_) {
    knn_.emplace(context, queries_->width(), (references_ ? references_ : queries_)->block_rows(),
                 queries_->size());
  }
}

int64_t Validator::device_bytes() const {
  int64_t bytes = knn_ ? knn_->device_bytes() : 0;
  for (const InferenceNetwork& network : networks_) bytes += network.device_bytes();
  for (const FeatureReader& reader : embedders_) bytes += reader.memory().total_bytes();
  for (const auto* reader : {&queries_, &references_, &sample_})
    bytes += *reader ? (*reader)->memory().total_bytes() : 0;
  return bytes;
}

int64_t Validator::host_bytes() const {
  // The weights as they come, and folded.
  int64_t bytes = (spec_.teacher ? 3 : 2) * parameters_of(config_.architecture).trained_count() *
                  int64_t{sizeof(float)};
  for (const auto* reader : {&queries_, &references_, &sample_})
    bytes += *reader ? (*reader)->host_bytes() : 0;
  return bytes;
}

Validation Validator::run(const Weights& weights, Weights teacher, int64_t step,
                          int64_t steps_per_epoch) {
  for (size_t i = 0; i < networks_.size(); ++i)
    networks_[i].load(i < spec_.views.size() ? weights : teacher);
  PrototypeTensors prototypes;
  if (const std::optional<Prototypes> places = Network(config_.architecture).head.prototypes()) {
    prototypes = {places->weights.of(std::span(weights.trained)),
                  places->weights.of(std::span(teacher.trained)),
                  places->center.of(std::span(teacher.running))};
  }
  Validation result;
  for (const std::string& name : spec_.metrics) result.metrics.emplace_back(name, NAN);
  if (queries_) result.knn_top1 = NAN;
  try {
    measure_loss(config_.scalars(*config_.make_objective(), step, steps_per_epoch), prototypes,
                 result.metrics);
    Features queries = queries_ ? queries_->read() : Features();
    result.effective_rank =
        sample_ ? effective_rank(context_, sample_->read()) : effective_rank(context_, queries);
    if (queries_) result.knn_top1 = measure_knn(std::move(queries));
  } catch (const NonFiniteFeatures&) {
    // Running statistics lag early in a run, and that is no reason to end it.
    if (!std::exchange(warned_, true))
      context_.console.warn("a validation gave no result, because its features were not finite");
  }
  return result;
}

// Every rank gets all embeddings. They take the batches in turn, and run the objective on the host.
void Validator::measure_loss(const StepScalars& scalars, const PrototypeTensors& prototypes,
                             Metrics& metrics) {
  const World& world = context_.world;
  std::vector<FeatureBlock> groups;
  groups.reserve(embedders_.size());
  for (FeatureReader& reader : embedders_)
    groups.push_back(gather_readable_rows(world, reader.read()));
  std::vector<int32_t> labels = groups.front().labels;
  if (labels.size() < 2) return;
  const std::vector<int32_t>& known = images_.dataset.labels().values;
  for (int32_t& label : labels) label = known.empty() ? kNoLabel : known[loss_images_[label]];

  TrainConfig config = config_;
  const int size = config.batch_size = std::min<int64_t>(config.batch_size, std::ssize(labels));
  const std::unique_ptr<Objective> objective = config.make_objective();
  Backend& host = context_.host();
  Memory memory(host);
  const LossBuffers loss =
      objective->plan(memory, {{0, size}}, networks_.front().width(Output::kEmbeddings));
  LocalCollectives alone;
  const auto run_on = [&](Backend& backend, int64_t batch) {
    objective->forward_backward({backend, alone, std::span(labels).subspan(batch * size, size),
                                 &scalars, nullptr, prototypes});
  };
  DryRunBackend preparing = DryRunBackend::preparing(host);
  run_on(preparing, 0);

  const int64_t batches = std::ssize(labels) / size;
  std::vector<double> totals(batches * metrics.size());
  for (int64_t first = 0; first < batches; first += world.size()) {
    if (const int64_t batch = first + world.rank(); batch < batches) {
      for (size_t group = 0; group < groups.size(); ++group) {
        const std::span<float> rows =
            group < loss.embeddings.size() ? loss.embeddings[group].values : loss.targets.values;
        std::copy_n(&groups[group].values[batch * rows.size()], rows.size(), rows.begin());
      }
      run_on(host, batch);
      std::ranges::copy(objective->metrics(loss.totals, loss.terms),
                        &totals[batch * metrics.size()]);
    }
    context_.advance("Validation loss: batch", first + 1, batches);
  }
  world.all_reduce_sum(totals);
  for (auto& [name, value] : metrics) value = 0;
  for (size_t i = 0; i < totals.size(); ++i)
    metrics[i % metrics.size()].second += totals[i] / static_cast<double>(batches);
}

std::optional<double> Validator::measure_knn(Features queries) {
  normalise_rows(context_, queries);
  std::optional<Features> references;
  if (references_) normalise_rows(context_, references.emplace(references_->read()));
  const Features& searched = references ? *references : queries;
  if (has_several_classes(context_.world, queries) && has_several_classes(context_.world, searched))
    return knn_->test(searched, queries, images_.classes, {}).top1();
  if (!std::exchange(warned_of_classes_, true))
    context_.console.warn(
        "the k-NN monitor is off, because the images that can be read are of one class");
  return std::nullopt;
}

}  // namespace simclr
