#include <fmt/format.h>

#include <algorithm>

#include "app/cli/commands/command.h"
#include "app/cli/commands/encoder_options.h"
#include "app/cli/commands/eval_methods.h"
#include "app/cli/commands/job_note.h"
#include "app/cli/commands/output_file.h"
#include "app/loader/data_options.h"
#include "app/runtime/stop_signals.h"
#include "app/runtime/watchdog.h"

namespace simclr {
namespace {

// Each method's own options are in its group.
constexpr std::array<std::string_view, 3> kMethodGroups = {"k-NN", "Linear probe", "Fine-tuning"};
constexpr std::array<std::string_view, 6> kOptionsOfRunFolder = {
    "max-time", "log-every", "save-every", "save-every-epochs", "save-every-minutes", "keep"};

class EvalCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    encoder_.declare_from(options);
    options
        .path("train-data", task_.train_data, "PATH[:PART]",
              "Labelled images that the classifier is trained on")
        .required();
    options
        .path("test-data", task_.test_data, "PATH[:PART]",
              "Labelled images that accuracy is measured on")
        .required();
    options.path("out", how_.out, "F.safetensors",
                 "Save the linear probe or the fine-tuned classifier to this file, with its "
                 "encoder, class names and preprocessing, for trainer predict");
    options.group("Protocol");
    options.choice("method", how_.method, kMethodNames,
                   "How to classify the test images: by nearest neighbours, a linear probe on "
                   "frozen features, or fine-tuning");
    options.number(
        "label-fraction", task_.label_fraction, above(0, 1),
        "Train the classifier on this fraction of each class, but on at least one image per class");
    options.number("repeats", task_.repeats, at_least(1, 1000),
                   "Evaluate this many times, with the seeds from --seed on, and report the mean "
                   "and standard deviation over the draws of --label-fraction");
    options.flag("baseline", baseline_,
                 "Also evaluate the same network with random weights, to show the gain from "
                 "pre-training");
    options
        .text("positive-class", task_.positive_class, "NAME",
              "The class that ROC AUC and F1 are reported for, against all others")
        .by_default("the second of two classes; with more, the mean over the classes");
    options.path("folds", task_.folds, "FILE",
                 "Evaluate once per fold and report the mean. Each line of FILE lists a fold's "
                 "training image indices, as in STL-10's fold_indices.txt");
    options.number("seed", task_.seed, at_least(0),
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
    stall_.declare(options);
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    const Watchdog watchdog(world, stall_.seconds);
    if (json_) console.use_standard_error();
    if (is_resumable()) {
      catch_stop_signals();
      end_on_interrupt();  // opening the data can take minutes, and leaves nothing to save
    }
    world.sync_errors([&] { check_options(options, world.is_root()); });
    TrainedModel model = encoder_.load(world, console, options);
    const Dataset train = open(world, console, task_.train_data, train_labels_, model.data);
    check_channels(train, "--train-data", model.architecture.channels);
    const Dataset test = open(world, console, task_.test_data, test_labels_, trained_on(train));
    check_channels(test, "--test-data", model.architecture.channels);
    world.sync_errors([&] {
      if (!world.is_root()) return;
      if (is_resumable()) {
        check_run_not_read(how_.tuning.run_folder, train, task_.train_data, console, "--run-dir");
        check_run_not_read(how_.tuning.run_folder, test, task_.test_data, console, "--run-dir");
      }
      if (how_.out.empty()) return;
      check_not_read(how_.out, train, task_.train_data, console);
      check_not_read(how_.out, test, task_.test_data, console);
      make_output_folder(how_.out);
    });
    EvalTask task(world, console, train, test, task_);
    Device device =
        open_device(world, console, hardware_,
                    {.graphs = how_.method == Method::kFineTune && !how_.tuning.tuning.eager});
    announce_data(console, "Training data", train);
    announce_data(console, "Test data", test);
    settle_views(world, console, train, model);

    EvalContext context(world, console, device, hardware_);
    Report report{name_of(how_.method, kMethodNames), task.class_names, task.positive_class};
    try {
      report.trials = evaluate(context, model, task, how_);
      if (baseline_) report.baseline = evaluate_untrained(context, model, task, how_);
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
  bool is_resumable() const { return !how_.tuning.run_folder.empty(); }

  void declare_methods(OptionSet& options) {
    options.group(std::string(name_of(Method::kKnn, kMethodGroups)));
    options.number("knn-k", how_.knn.neighbours, at_least(1, 2048),
                   "Number of nearest neighbours that vote on each test image's class");
    options.number("knn-temperature", how_.knn.temperature, at_least(1e-3, 1e4),
                   "Temperature of the vote: each neighbour has the weight exp(cosine similarity / "
                   "temperature)");
    options.group(std::string(name_of(Method::kLinear, kMethodGroups)));
    options
        .number("l2", how_.l2, above(0, 1e6),
                "L2 regularisation strength. The penalty is this value / 2 times the squared norm "
                "of the weights")
        .by_default("tuned on held-out training images");
    options.group(std::string(name_of(Method::kFineTune, kMethodGroups)));
    options.number("epochs", how_.tuning.epochs, at_least(1, 1e6),
                   "Number of fine-tuning epochs (passes over the labelled images)");
    options.number("batch-size", how_.tuning.batch_size, at_least(2, 1 << 20),
                   "Global batch size for fine-tuning: images per step, summed over all ranks");
    options.number("lr", how_.tuning.lr, at_least(0),
                   "Peak learning rate of the AdamW optimizer used for fine-tuning");
    options.number(
        "weight-decay", how_.tuning.weight_decay, at_least(0),
        "Weight decay coefficient. It is not applied to biases or batch norm parameters");
    options.number("crop-min-scale", how_.tuning.crop_min_scale, above(0, 1),
                   "Smallest fraction of the image area that a random resized crop may cover");
    options.number("flip-prob", how_.tuning.flip_probability, kProbability,
                   "Probability of a random horizontal flip");
    options.choice("rotate", how_.tuning.rotate, kRotateNames,
                   "Random rotation of each view: by quarter turns, or by any angle, which leaves "
                   "the corners empty");
    options.flag(
        "eager", how_.tuning.tuning.eager,
        "Launch each kernel individually instead of replaying a CUDA graph. Results do not change");
    options
        .path("run-dir", how_.tuning.run_folder, "DIR",
              "Run folder for a log and checkpoints. With it, a signal saves and stops the job, "
              "and the same command resumes it")
        .by_default("none");
    how_.tuning.run.declare_max_time(options);
    how_.tuning.run.declare_reports(options);
  }

  void check_options(const OptionSet& options, bool is_root) const {
    for (const Option& option : options.all()) {
      const auto group = std::find(kMethodGroups.begin(), kMethodGroups.end(), option.group);
      if (!options.given(option.name) || group == kMethodGroups.end()) continue;
      const auto method = static_cast<Method>(group - kMethodGroups.begin());
      if (method == how_.method) continue;
      throw InputError(fmt::format("--{} is an option of --method {}, not of {}", option.name,
                                   name_of(method, kMethodNames),
                                   name_of(how_.method, kMethodNames)));
    }
    for (const std::string_view name : kOptionsOfRunFolder) {
      if (options.given(name) && !is_resumable())
        throw InputError(fmt::format("--{} needs --run-dir", name));
    }
    if (task_.repeats > 1 && task_.label_fraction == 1 && how_.method != Method::kFineTune) {
      throw InputError(
          "--repeats needs --label-fraction: with all labels, every repeat would train on the same "
          "images");
    }
    std::string several;  // the option that makes several classifiers
    if (task_.repeats > 1) several = "--repeats";
    if (!task_.folds.empty()) several = "--folds";
    const std::string& run = how_.tuning.run_folder;
    if (is_root && is_resumable() && !several.empty() && !RunFolder(run).checkpoints().empty()) {
      throw InputError(
          fmt::format("{} holds a run without {}; choose a new --run-dir", run, several));
    }
    if (how_.out.empty()) return;
    if (how_.method == Method::kKnn)
      throw InputError("--out is an option of --method linear and --method finetune, not of knn");
    if (!several.empty()) throw InputError(several + " makes several models, so leave out --out");
    if (is_root) check_output_path(how_.out, {".safetensors"}, input_paths(options));
  }

  Dataset open(const World& world, Console& console, const std::string& spec,
               const std::string& labels, TrainingData training) const {
    DataOptions reading = reading_;
    if (!labels.empty()) reading.labels = labels;
    return reading.open(world, console, spec, std::move(training));
  }

  EncoderOptions encoder_;
  TaskOptions task_;
  std::string train_labels_;
  std::string test_labels_;
  DataOptions reading_;
  DeviceOptions hardware_;
  StallTimeout stall_;
  MethodOptions how_;
  bool baseline_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry eval_command() {
  return {
      "eval", "Measure an encoder's classification accuracy by k-NN, linear probe or fine-tuning",
      "  trainer eval --from runs/cifar --train-data cifar:train --test-data cifar:test\n"
      "  trainer eval --from runs/stl10 --train-data stl10_binary:train \\\n"
      "    --test-data stl10_binary:test --method linear --folds stl10_binary/fold_indices.txt\n"
      "  trainer eval --from runs/scans --train-data scans:train --test-data scans:test \\\n"
      "    --method linear --baseline --out classifier.safetensors\n",
      make_command<EvalCommand>};
}

}  // namespace simclr
