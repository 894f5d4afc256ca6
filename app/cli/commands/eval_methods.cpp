#include "app/cli/commands/eval_methods.h"

#include <fmt/format.h>

#include "app/cli/commands/job_note.h"
#include "app/eval/linear_probe.h"
#include "app/eval/loaded_encoder.h"
#include "app/runtime/host_resources.h"
#include "app/runtime/stop_signals.h"

namespace simclr {
namespace {

// Collective.
Features read_features(EvalContext& context, const InferenceNetwork& encoder,
                       const ViewFormat& format, EvalData& data, const LabelledImages& list) {
  const World& world = context.world;
  FeatureReader reader(context, encoder, format, data, list);
  world.sync_errors([&] {
    const int64_t room = free_host_bytes(world.size(Scope::kNode));
    if (reader.host_bytes() <= room) return;
    throw InputError(fmt::format(
        "the features of {} need {} of memory per rank, but {} is free; use more nodes, or "
        "--label-fraction",
        counted(list.size(), "image"), describe_bytes(reader.host_bytes()), describe_bytes(room)));
  });
  Features features = reader.read();
  if (has_several_classes(world, features)) return features;
  throw AgreedInputError(fmt::format(
      "{}: the labelled images that could be read are of one class or none, which gives no "
      "accuracy; replace the unreadable ones",
      data.dataset.description()));
}

// Collective.
Features read_test_features(EvalContext& context, const InferenceNetwork& encoder,
                            const ViewFormat& format, EvalTask& task) {
  Features test = read_features(context, encoder, format, task.test, task.test_images);
  if (task.positive_class == kNoLabel) return test;
  int64_t positives = 0;
  for (const FeatureBlock& block : test.own)
    positives += std::ranges::count(block.labels, task.positive_class);
  if (context.world.all_reduce_sum(positives) > 0) return test;
  throw AgreedInputError(
      fmt::format("no test image of the positive class '{}' could be read; replace those files",
                  task.class_names[task.positive_class]));
}

// Collective.
void keep_classifier(const EvalContext& context, TrainedModel classifier, const EvalTask& task,
                     const std::string& out) {
  context.world.sync_errors([&] {
    if (!context.world.is_root()) return;
    classifier.data = trained_on(task.train.dataset);
    classifier.class_names = task.train.dataset.labels().class_names;
    export_model(out, classifier, true);
    context.console.say("Wrote " + out);
  });
}

std::vector<TrialResult> use_frozen(EvalContext& context, const TrainedModel& model, EvalTask& task,
                                    std::span<const Trial> trials, const MethodOptions& options) {
  const InferenceNetwork encoder =
      load_encoder(context, model, std::max(task.train.dataset.size(), task.test.dataset.size()));
  // The other half is for the products' own buffers.
  context.spare_bytes = (context.device.free_bytes - encoder.device_bytes()) / 2;
  const auto classes = static_cast<int>(task.class_names.size());
  Features test = read_test_features(context, encoder, model.format, task);
  if (options.method == Method::kKnn) normalise_rows(context, test);
  std::vector<TrialResult> results;
  for (const Trial& trial : trials) {
    const LabelledImages images = task.images_of(trial);
    Features train = read_features(context, encoder, model.format, task.train, images);
    if (options.method == Method::kKnn) {
      normalise_rows(context, train);
      const KnnClassifier knn(context, train.width, train.block_rows, test.count);
      results.push_back({trial,
                         images.size(),
                         knn.test(train, test, classes, options.knn),
                         {{"k", std::min<int64_t>(options.knn.neighbours, images.size())},
                          {"temperature", options.knn.temperature}}});
      continue;
    }
    const Probe probe = fit_probe(context, std::move(train), images.labels, task.train_classes,
                                  options.l2, trial.seed);
    if (!probe.converged)
      context.console.warn(
          "the probe stopped before it had converged; a larger --l2 converges sooner");
    if (!options.out.empty())
      keep_classifier(context, with_classifier(model, probe.head), task, options.out);
    results.push_back({trial,
                       images.size(),
                       LinearClassifier(context, probe.head).test(test, classes),
                       {{"l2", probe.l2}, {"train_loss", probe.train_loss}}});
  }
  return results;
}

TrialResult tune(EvalContext& context, const TrainedModel& model, EvalTask& task,
                 const Trial& trial, const MethodOptions& options) {
  FineTuningOptions tuning = options.tuning;
  tuning.seed = trial.seed;
  if (!tuning.run_folder.empty()) {
    catch_stop_signals();
    context.check_stop = [&world = context.world] {
      if (world.all_reduce_max(stop_signal()) != 0) throw FineTuningStopped(Outcome::kSignalled);
    };
    if (trial.repeat) tuning.run_folder += fmt::format("/repeat-{}", *trial.repeat);
    if (trial.fold) tuning.run_folder += fmt::format("/fold-{}", *trial.fold);
    if (context.world.is_root()) leave_run_folder_note(tuning.run_folder);
  }
  const LabelledImages images = task.images_of(trial);
  const TrainedModel tuned =
      fine_tune(context, model, task.train, images.images, task.train_classes, tuning);
  if (!options.out.empty()) keep_classifier(context, tuned, task, options.out);
  const InferenceNetwork encoder = load_encoder(context, tuned, task.test_images.size());
  const Features test = read_test_features(context, encoder, model.format, task);
  return {trial,
          images.size(),
          LinearClassifier(context, head_of(tuned)).test(test, task.class_names.size()),
          {{"epochs", tuning.epochs}, {"lr", tuning.lr}}};
}

std::vector<TrialResult> run_trials(EvalContext& context, const TrainedModel& model, EvalTask& task,
                                    std::span<const Trial> trials, const MethodOptions& options) {
  if (options.method != Method::kFineTune) return use_frozen(context, model, task, trials, options);
  std::vector<TrialResult> results;
  for (const Trial& trial : trials) results.push_back(tune(context, model, task, trial, options));
  return results;
}

}  // namespace

std::vector<TrialResult> evaluate(EvalContext& context, const TrainedModel& model, EvalTask& task,
                                  const MethodOptions& options) {
  if (!options.out.empty() && task.train_classes > kMostClasses) {
    throw AgreedInputError(fmt::format("--out keeps at most {} classes, but --train-data has {}",
                                       kMostClasses, task.train_classes));
  }
  return run_trials(context, model, task, task.trials, options);
}

std::vector<TrialResult> evaluate_untrained(EvalContext& context, const TrainedModel& model,
                                            EvalTask& task, const MethodOptions& options) {
  context.console.say("Baseline: the same network with random weights");
  MethodOptions own = options;
  own.out.clear();
  if (!own.tuning.run_folder.empty()) own.tuning.run_folder += "/baseline";
  TrainedModel untrained{.architecture = model.architecture, .format = model.format};
  std::vector<TrialResult> results;
  for (size_t first = 0; first < task.trials.size(); first += task.folds()) {
    const std::span of_seed = std::span(task.trials).subspan(first, task.folds());
    untrained.weights = parameters_of(model.architecture).initial_weights(of_seed.front().seed);
    std::ranges::move(run_trials(context, untrained, task, of_seed, own),
                      std::back_inserter(results));
  }
  return results;
}

}  // namespace simclr
