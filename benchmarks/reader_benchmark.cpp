// Times the trainer's own input path on one data set, for benchmarks/readers.py, and prints JSON.
//
//   reader_benchmark DATA VIEW_SIZE BATCH STEPS THREADS read|views [--reduce-jpegs]
//
// `read` fills the buffers that a GPU would upload. `views` also makes both views, on the CPU.
#include <fmt/format.h>

#include <ctime>
#include <fstream>
#include <map>

#include "app/runtime/heartbeat.h"
#include "app/train/batch_split.h"
#include "io/dataset/infer/open.h"
#include "kernels/cpu/backend.h"

namespace simclr {
namespace {

// The kernel's counters for this process, from a file of "name: number" lines.
std::map<std::string, double> counters(const char* path) {
  std::map<std::string, double> values;
  std::ifstream file(path);
  for (std::string name, rest; std::getline(file, name, ':') && std::getline(file, rest);) {
    values[name] = std::strtod(rest.c_str(), nullptr);
  }
  return values;
}

void read_only(const Dataset& dataset, const BatchSource& source, int64_t steps,
               const std::function<void(int64_t)>& before_step) {
  SlotFiller filler(dataset, source.views);
  std::vector<std::byte> slots(filler.slot_format().bytes() * filler.slots_per_image() *
                               source.most_images);
  std::vector<AugmentParams> params(source.most_images * filler.views_per_image());
  for (int64_t step = 0; step < steps; ++step) {
    before_step(step);
    filler.fill(source.images(step), std::bind_front(source.random, step), slots, params);
  }
}

void make_views(const Dataset& dataset, const BatchSource& source, int64_t steps,
                const std::function<void(int64_t)>& before_step) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(dataset.reader_threads());
  Memory memory(*backend);
  BatchLoader loader(memory, dataset, source);
  const int size = source.views[0].size;
  const Tensor views =
      memory.tensor(Use::kInput, {source.most_images * source.views[0].count(), size, size,
                                  view_channels(dataset.format().channels)});
  for (int64_t step = 0; step < steps; ++step) {
    before_step(step);
    if (step == 0) loader.start(0, steps);
    const Batch batch = loader.next();
    backend->run(ViewFormat().operation(batch.images, batch.kind, batch.params[0], views));
    loader.release();
  }
}

void run(const std::vector<std::string>& arguments) {
  TrainConfig config;
  config.format.size = std::stoi(arguments.at(1));
  config.batch_size = std::stoi(arguments.at(2));
  config.augment.reduce_jpegs = arguments.back() == "--reduce-jpegs";
  const int64_t steps = std::stoll(arguments.at(3));
  const Stopwatch since_start;
  const Dataset dataset =
      open_dataset(arguments[0], {.policy = {.threads = std::stoi(arguments.at(4))}});
  const double open_seconds = since_start.seconds();
  const BatchSource source = training_batches(config, config.make_objective()->spec(), {dataset},
                                              BatchSplit(config, {}).positions);

  Stopwatch clock;
  std::clock_t first_tick = 0;
  std::map<std::string, double> before;
  double early_kilobytes = 0;
  double late_kilobytes = 0;
  const auto before_step = [&](int64_t step) {
    if (step == steps / 10) early_kilobytes = counters("/proc/self/status")["RssAnon"];
    if (step == steps - 1) late_kilobytes = counters("/proc/self/status")["RssAnon"];
    if (step > 0) return;
    before = counters("/proc/self/io");
    clock = {};
    first_tick = std::clock();
  };
  (arguments.at(5) == "views" ? make_views : read_only)(dataset, source, steps, before_step);
  const double seconds = clock.seconds();
  const double core_seconds = static_cast<double>(std::clock() - first_tick) / CLOCKS_PER_SEC;
  std::map<std::string, double> after = counters("/proc/self/io");
  const auto used = [&](const char* name) { return after[name] - before[name]; };
  fmt::print(R"({{"images": {}, "open_s": {}, "images_per_s": {}, "reads_per_step": {}, )"
             R"("bytes_per_read": {}, "disk_bytes_per_step": {}, "early_mb": {}, "late_mb": {}, )"
             R"("peak_mb": {}, "images_per_core_s": {}}})"
             "\n",
             dataset.size(), open_seconds, steps * config.batch_size / seconds,
             used("syscr") / steps, used("rchar") / std::max(used("syscr"), 1.0),
             used("read_bytes") / steps, early_kilobytes / 1024, late_kilobytes / 1024,
             counters("/proc/self/status")["VmHWM"] / 1024,
             steps * config.batch_size / core_seconds);
}

}  // namespace
}  // namespace simclr

int main(int count, char** arguments) {
  try {
    simclr::run({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "reader_benchmark: {}\n", error.what());
    return 1;
  }
}
