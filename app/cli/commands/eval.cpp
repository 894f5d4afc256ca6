#include <fmt/format.h>

#include <algorithm>

#include "app/cli/commands/command.h"
#include "app/cli/commands/encoder_options.h"
#include "app/cli/commands/job_note.h"
#include "app/cli/commands/output_file.h"
#include "app/eval/knn.h"
#include "app/eval/linear_probe.h"
#include "app/eval/loaded_encoder.h"
#include "app/eval/overlap.h"
#include "app/eval/report.h"
#include "app/loader/data_options.h"
#include "app/runtime/host_resources.h"
#include "app/runtime/stop_signals.h"
#include "app/runtime/watchdog.h"
#include "app/train/fine_tuning.h"
#include "io/dataset/infer/classes.h"
#include "io/util/sorted.h"

namespace simclr {
namespace {

enum class Method : uint8_t { kKnn, kLinear, kFineTune };
constexpr std::array<std::string_view, 3> kMethodNames = {"knn", "linear", "finetune"};
// Each method's own options are in its group.
constexpr std::array<std::string_view, 3> kMethodGroups = {"k-NN", "Linear probe", "Fine-tuning"};
constexpr std::array<std::string_view, 6> kOptionsOfRunFolder = {
    "max-time", "log-every", "save-every", "save-every-epochs", "save-every-minutes", "keep"};

// What is learned from, and what is tested on.
struct Task {
  EvalData train;
  EvalData test;
  std::vector<LabelledImages> folds;
  LabelledImages test_images;
  int train_classes = 0;
  std::vector<std::string> class_names;  // and then those that only the test set has
};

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
void warn_of_training_images(const World& world, Console& console, const Task& task) {
  std::vector<int64_t> learned;
  for (const LabelledImages& fold : task.folds)
    learned.insert(learned.end(), fold.images.begin(), fold.images.end());
  learned = distinct(std::move(learned));
  warn_of_overlap(world, console, {{task.train.dataset, learned}, "--train-data"},
                  {{task.test.dataset, task.test_images.images}, "--test-data"});
}

class EvalCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    encoder_.declare_from(options);
    options
        .path("train-data", train_data_, "PATH[:PART]",
              "Labelled images that the classifier is trained on")
        .required();
    options
        .path("test-data", test_data_, "PATH[:PART]",
              "Labelled images that accuracy is measured on")
        .required();
    options.group("Protocol");
    options.choice("method", method_, kMethodNames,
                   "How to classify the test images: by nearest neighbours, a linear probe on "
                   "frozen features, or fine-tuning");
    options.number(
        "label-fraction", label_fraction_, above(0, 1),
        "Train the classifier on this fraction of each class, but on at least one image per class");
    options.path("folds", folds_, "FILE",
                 "Evaluate once per fold and report the mean. Each line of FILE lists a fold's "
                 "training image indices, as in STL-10's fold_indices.txt");
    options.number("seed", seed_, at_least(0),
                   "Random seed for the label subset and every other random choice");
    options.flag("json", json_, "Print the results as one JSON object instead of a table");
    declare_methods(options);
    reading_.declare(options);
    options.path("train-labels", train_labels_, "FILE[:PART]",
                 "Like --labels, but only for --train-data");
    options.path("test-labels", test_labels_, "FILE[:PART]",
                 "Like --labels, but only for --test-data");
    encoder_.declare_views(options);
    hardware_.declare(options);
    options.duration("stall-timeout", stall_seconds_,
                     "Abort the command if it makes no progress for this long");
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    const Watchdog watchdog(world, stall_seconds_);
    if (json_) console.use_standard_error();
    if (is_resumable()) {
      catch_stop_signals();
      end_on_interrupt();  // opening the data can take minutes, and leaves nothing to save
    }
    world.sync_errors([&] { check_options(options, world.is_root()); });
    TrainedModel model = encoder_.load(world, console, options);
    const Dataset train = open(world, console, train_data_, train_labels_, model.data);
    check_channels(train, "--train-data", model.architecture.channels);
    const Dataset test = open(world, console, test_data_, test_labels_, trained_on(train));
    check_channels(test, "--test-data", model.architecture.channels);
    world.sync_errors([&] {
      if (!world.is_root()) return;
      if (is_resumable()) {
        check_run_not_read(tuning_.run_folder, train, train_data_, console, "--run-dir");
        check_run_not_read(tuning_.run_folder, test, test_data_, console, "--run-dir");
      }
      if (out_.empty()) return;
      check_not_read(out_, train, train_data_, console);
      check_not_read(out_, test, test_data_, console);
      make_output_folder(out_);
    });
    Task task{{console, train}, {console, test}};
    world.sync_errors([&] { choose_images(task, console); });
    warn_of_training_images(world, console, task);
    Device device = open_device(world, console, hardware_,
                                {.graphs = method_ == Method::kFineTune && !tuning_.tuning.eager});
    announce_data(console, "Training data", train);
    announce_data(console, "Test data", test);
    settle_views(world, console, train, model);

    EvalContext context(world, console, device, hardware_);
    Report report{name_of(method_, kMethodNames), task.class_names};
    try {
      report.folds = method_ == Method::kFineTune ? tune(context, model, task)
                                                  : use_frozen(context, model, task);
    } catch (const FineTuningStopped& stopped) {
      console.say("To go on, run the same command.");
      return leave_job_note(stopped.outcome);
    }
    if (json_) {
      console.result(report.json());
    } else {
      report.print(console);
    }
    return is_resumable() ? leave_job_note(Outcome::kReachedEnd) : kFinished;
  }

 private:
  bool is_resumable() const { return !tuning_.run_folder.empty(); }

  void declare_methods(OptionSet& options) {
    options.group(std::string(name_of(Method::kKnn, kMethodGroups)));
    options.number("knn-k", knn_.neighbours, at_least(1, 2048),
                   "Number of nearest neighbours that vote on each test image's class");
    options.number("knn-temperature", knn_.temperature, at_least(1e-3, 1e4),
                   "Temperature of the vote: each neighbour has the weight exp(cosine similarity / "
                   "temperature)");
    options.group(std::string(name_of(Method::kLinear, kMethodGroups)));
    options
        .number("l2", l2_, above(0, 1e6),
                "L2 regularisation strength. The penalty is this value / 2 times the squared norm "
                "of the weights")
        .by_default("tuned on held-out training images");
    options.group(std::string(name_of(Method::kFineTune, kMethodGroups)));
    options.number("epochs", tuning_.epochs, at_least(1, 1e6),
                   "Number of fine-tuning epochs (passes over the labelled images)");
    options.number("batch-size", tuning_.batch_size, at_least(2, 1 << 20),
                   "Global batch size for fine-tuning: images per step, summed over all ranks");
    options.number("lr", tuning_.lr, at_least(0),
                   "Peak learning rate of the AdamW optimizer used for fine-tuning");
    options.number(
        "weight-decay", tuning_.weight_decay, at_least(0),
        "Weight decay coefficient. It is not applied to biases or batch norm parameters");
    options.number("crop-min-scale", tuning_.crop_min_scale, above(0, 1),
                   "Smallest fraction of the image area that a random resized crop may cover");
    options.number("flip-prob", tuning_.flip_probability, kProbability,
                   "Probability of a random horizontal flip");
    options.choice("rotate", tuning_.rotate, kRotateNames,
                   "Random rotation of each view: by quarter turns, or by any angle, which leaves "
                   "the corners empty");
    options.path("out", out_, "F.safetensors",
                 "Save the fine-tuned encoder to this file, with its classifier as the head");
    options.flag(
        "eager", tuning_.tuning.eager,
        "Launch each kernel individually instead of replaying a CUDA graph. Results do not change");
    options
        .path("run-dir", tuning_.run_folder, "DIR",
              "Run folder for a log and checkpoints. With it, a signal saves and stops the job, "
              "and the same command resumes it")
        .by_default("none");
    tuning_.run.declare_max_time(options);
    tuning_.run.declare_reports(options);
  }

  void check_options(const OptionSet& options, bool is_root) const {
    for (const Option& option : options.all()) {
      const auto group = std::find(kMethodGroups.begin(), kMethodGroups.end(), option.group);
      if (!options.given(option.name) || group == kMethodGroups.end()) continue;
      const auto method = static_cast<Method>(group - kMethodGroups.begin());
      if (method == method_) continue;
      throw InputError(fmt::format("--{} is an option of --method {}, not of {}", option.name,
                                   name_of(method, kMethodNames), name_of(method_, kMethodNames)));
    }
    for (const std::string_view name : kOptionsOfRunFolder) {
      if (options.given(name) && !is_resumable())
        throw InputError(fmt::format("--{} needs --run-dir", name));
    }
    if (is_root && is_resumable() && !folds_.empty() &&
        !RunFolder(tuning_.run_folder).checkpoints().empty()) {
      throw InputError(tuning_.run_folder + " holds a run without --folds; choose a new --run-dir");
    }
    if (out_.empty()) return;
    if (!folds_.empty()) throw InputError("--folds makes several models, so leave out --out");
    if (is_root) check_output_path(out_, {".safetensors"}, input_paths(options));
  }

  Dataset open(const World& world, Console& console, const std::string& spec,
               const std::string& labels, TrainingData training) const {
    DataOptions reading = reading_;
    if (!labels.empty()) reading.labels = labels;
    return reading.open(world, console, spec, std::move(training));
  }

  void choose_images(Task& task, Console& console) const {
    const Labels& train = task.train.dataset.labels();
    const auto require_labels = [](const Labels& labels, std::string_view side,
                                   const std::string& spec) {
      const LabelledImages labelled = labelled_images(labels.values);
      if (labelled.has_one_class()) {
        throw InputError(fmt::format(
            "--{0}-data {1} has one class, '{2}', which gives no accuracy; pick a part that has "
            "several, or name the labels with --{0}-labels",
            side, spec, labels.class_names[labelled.labels[0]]));
      }
      if (labelled.size() > 0) return;
      throw InputError(
          fmt::format("--{0}-data {1} has no labels; pick a part that has, or name them with "
                      "--{0}-labels or, in a table of images, with --label-column",
                      side, spec));
    };
    require_labels(train, "train", train_data_);
    require_labels(task.test.dataset.labels(), "test", test_data_);
    const std::optional<MatchedClasses> test = match_classes(train, task.test.dataset.labels());
    if (!test) {
      throw InputError(fmt::format(
          "--train-data and --test-data have no class in common: the first of each are '{}' and "
          "'{}'. trainer inspect lists them",
          train.class_names.front(), task.test.dataset.labels().class_names.front()));
    }
    if (!test->doubt.empty())
      console.warn("of the classes of --train-data and --test-data, " + test->doubt);
    task.class_names = test->labels.class_names;
    task.train_classes = static_cast<int>(train.class_names.size());
    task.test_images = labelled_images(test->labels.values);
    warn_about_test_images(task, console);

    task.folds = folds_.empty() ? std::vector{labelled_images(train.values)}
                                : read_folds(folds_, train.values);
    for (size_t fold = 0; fold < task.folds.size(); ++fold) {
      if (!task.folds[fold].has_one_class()) continue;
      throw InputError(fmt::format(
          "--folds {}: fold {} has one class, '{}', which gives no accuracy; give each fold "
          "images of several",
          folds_, fold, task.class_names[task.folds[fold].labels[0]]));
    }
    // A fraction keeps an image of every class.
    if (label_fraction_ == 1) return;
    for (LabelledImages& fold : task.folds) {
      fold = fold.at(choose_by_class(fold.labels, seed_, [&](int64_t images) {
        return std::max<int64_t>(std::llround(label_fraction_ * images), 1);
      }));
    }
  }

  static void warn_about_test_images(const Task& task, Console& console) {
    if (const int64_t count = task.test.dataset.size() - task.test_images.size(); count > 0)
      console.warn(fmt::format("leaving out {} without a label", counted(count, "test image")));
    const std::vector<int32_t>& labels = task.test_images.labels;
    std::vector<bool> is_known(task.class_names.size());
    for (const int32_t label : task.train.dataset.labels().values) {
      if (label != kNoLabel) is_known[label] = true;
    }
    const auto is_unknown = [&](int32_t label) { return !is_known[label]; };
    const auto first = std::find_if(labels.begin(), labels.end(), is_unknown);
    if (first == labels.end()) return;
    console.warn(fmt::format("--train-data lacks the class of {}, such as '{}'; all count as wrong",
                             counted(std::count_if(first, labels.end(), is_unknown), "test image"),
                             task.class_names[*first]));
  }

  std::vector<FoldResult> use_frozen(EvalContext& context, const TrainedModel& model,
                                     Task& task) const {
    const InferenceNetwork encoder =
        load_encoder(context, model, std::max(task.train.dataset.size(), task.test.dataset.size()));
    const auto classes = static_cast<int>(task.class_names.size());
    Features test = read_features(context, encoder, model.format, task.test, task.test_images);
    if (method_ == Method::kKnn) normalise_rows(test);
    std::vector<FoldResult> results;
    for (const LabelledImages& fold : task.folds) {
      Features train = read_features(context, encoder, model.format, task.train, fold);
      if (method_ == Method::kKnn) {
        normalise_rows(train);
        results.push_back({fold.size(),
                           knn_accuracy(context, train, test, classes, knn_),
                           {{"k", std::min<int64_t>(knn_.neighbours, fold.size())},
                            {"temperature", knn_.temperature}}});
        continue;
      }
      const Probe probe =
          fit_probe(context, std::move(train), fold.labels, task.train_classes, l2_, seed_);
      if (!probe.converged)
        context.console.warn(
            "the probe stopped before it had converged; a larger --l2 converges sooner");
      results.push_back({fold.size(),
                         probe.classifier.test(context, test, classes),
                         {{"l2", probe.l2}, {"train_loss", probe.train_loss}}});
    }
    return results;
  }

  std::vector<FoldResult> tune(EvalContext& context, const TrainedModel& model, Task& task) const {
    FineTuningOptions tuning = tuning_;
    tuning.seed = seed_;
    if (is_resumable()) {
      catch_stop_signals();
      context.check_stop = [&world = context.world] {
        if (world.all_reduce_max(stop_signal()) != 0) throw FineTuningStopped(Outcome::kSignalled);
      };
    }
    std::vector<FoldResult> results;
    for (const LabelledImages& fold : task.folds) {
      if (is_resumable() && !folds_.empty())
        tuning.run_folder = fmt::format("{}/fold-{}", tuning_.run_folder, results.size());
      if (is_resumable() && context.world.is_root()) leave_run_folder_note(tuning.run_folder);
      TrainedModel tuned =
          fine_tune(context, model, task.train, fold.images, task.train_classes, tuning);
      tuned.data = trained_on(task.train.dataset);
      take_recorded_class_names(tuned);
      context.world.sync_errors([&] {
        if (out_.empty() || !context.world.is_root()) return;
        export_model(out_, tuned, true);
        context.console.say("Wrote " + out_);
      });
      const InferenceNetwork encoder = load_encoder(context, tuned, task.test_images.size());
      const Features test =
          read_features(context, encoder, model.format, task.test, task.test_images);
      results.push_back({fold.size(),
                         classifier_of(tuned).test(context, test, task.class_names.size()),
                         {{"epochs", tuning_.epochs}, {"lr", tuning_.lr}}});
    }
    return results;
  }

  EncoderOptions encoder_;
  std::string train_data_;
  std::string test_data_;
  std::string train_labels_;
  std::string test_labels_;
  DataOptions reading_;
  DeviceOptions hardware_;
  double stall_seconds_ = 1800;

  Method method_ = Method::kKnn;
  double label_fraction_ = 1;
  std::string folds_;
  int64_t seed_ = 0;
  bool json_ = false;

  KnnOptions knn_;
  double l2_ = 0;
  FineTuningOptions tuning_;
  std::string out_;
};

}  // namespace

CommandEntry eval_command() {
  return {
      "eval", "Measure an encoder's classification accuracy by k-NN, linear probe or fine-tuning",
      "  trainer eval --from runs/cifar --train-data cifar:train --test-data cifar:test\n"
      "  trainer eval --from runs/stl10 --train-data stl10_binary:train \\\n"
      "    --test-data stl10_binary:test --method linear --folds stl10_binary/fold_indices.txt\n",
      make_command<EvalCommand>};
}

}  // namespace simclr
