// Times eval's k-NN or linear probe on given features, for benchmarks/evaluation.py. Prints JSON.
//
//   evaluation_benchmark FOLDER WIDTH CLASSES THREADS cpu|cuda knn|L2
//
// FOLDER has train.f32, train.i32, test.f32 and test.i32: raw rows of features, and their labels.
#include <fmt/format.h>

#include "app/eval/knn.h"
#include "app/eval/linear_probe.h"
#include "app/runtime/launch.h"
#include "io/util/bytes.h"

namespace simclr {
namespace {

std::vector<int32_t> read_labels(const std::string& stem) {
  const File file(stem + ".i32");
  std::vector<int32_t> labels(file.size() / sizeof(int32_t));
  file.read(0, std::as_writable_bytes(std::span(labels)));
  return labels;
}

// In blocks like FeatureReader's.
Features read_features(const World& world, const std::string& stem, int width) {
  const std::vector<int32_t> labels = read_labels(stem);
  const File file(stem + ".f32");
  const int64_t count = std::ssize(labels);
  Features features{count, width, std::clamp<int64_t>(count / 32, 1, 4096)};
  for (int64_t number = world.rank(); number < features.blocks(); number += world.size()) {
    const int64_t first = number * features.block_rows;
    const int64_t end = std::min(first + features.block_rows, count);
    FeatureBlock block{first,
                       std::vector<float>((end - first) * width),
                       {labels.begin() + first, labels.begin() + end}};
    file.read(first * width * sizeof(float), std::as_writable_bytes(std::span(block.values)));
    features.own.push_back(std::move(block));
  }
  return features;
}

void run(const std::vector<std::string>& arguments) {
  prepare_launch();
  const World world;
  Console console(world.is_root(), false);
  console.use_standard_error();
  const std::string train_stem = arguments.at(0) + "/train";
  const int width = std::stoi(arguments.at(1));
  const int classes = std::stoi(arguments.at(2));
  const DeviceOptions hardware{
      .device = arguments.at(4) == "cuda" ? DeviceChoice::kCuda : DeviceChoice::kCpu,
      .precision = Precision::kF32,
      .threads = std::stoi(arguments.at(3))};
  Device device = open_device(world, console, hardware);
  EvalContext context(world, console, device, hardware);
  context.spare_bytes = device.free_bytes / 2;
  const std::vector<int32_t> labels = read_labels(train_stem);
  Features train = read_features(world, train_stem, width);
  Features test = read_features(world, arguments[0] + "/test", width);

  const Stopwatch clock;
  Accuracy accuracy;
  double objective = 0;
  if (arguments.at(5) == "knn") {
    normalise_rows(context, train);
    normalise_rows(context, test);
    accuracy =
        KnnClassifier(context, width, train.block_rows, test.count).test(train, test, classes, {});
  } else {
    const Probe probe =
        fit_probe(context, std::move(train), labels, classes, std::stod(arguments[5]), 0);
    accuracy = LinearClassifier(context, probe.head).test(test, classes);
    objective = probe.train_loss + probe.penalty;
  }
  console.result(fmt::format(R"({{"seconds": {}, "top1": {}, "objective": {}}})"
                             "\n",
                             clock.seconds(), accuracy.top1(), objective));
}

}  // namespace
}  // namespace simclr

int main(int count, char** arguments) {
  try {
    simclr::run({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "evaluation_benchmark: {}\n", error.what());
    return 1;
  }
}
