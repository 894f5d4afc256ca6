#include "app/compare/neighbours.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "app/compare/markup.h"
#include "app/compare/thumbnail.h"
#include "app/eval/feature_reader.h"
#include "app/eval/loaded_encoder.h"
#include "app/loader/normalization.h"
#include "app/runtime/thread_plan.h"
#include "app/train/load_model.h"

namespace simclr {
namespace {

constexpr int kMostDefaultThreads = 4;  // a login node has many cores, and many users

// What the other ranks need to know of a run.
struct EncoderSource {
  auto fields() { return std::tie(name, checkpoints, data_record); }

  std::string name;
  std::vector<std::string> checkpoints;  // newest first
  std::string data_record;
};

// Empty if it cannot be read.
std::string thumbnail_of(const Dataset& dataset, int64_t index) {
  Image image;
  try {
    dataset.read(index, image);
  } catch (const InputError&) {
    return {};
  }
  return thumbnail_png(image, dataset.spec().pixels.rgb);
}

int32_t label_of(const Dataset& dataset, int64_t index) {
  return dataset.labels().values.empty() ? kNoLabel : dataset.labels().values[index];
}

// Readable images from the start of `shuffled`. A class gets a second only when all have one.
std::vector<int64_t> choose_queries(const Dataset& dataset, std::span<const int64_t> shuffled,
                                    int count) {
  std::map<int32_t, int> seen;
  std::vector<std::pair<int, int64_t>> turns;
  for (const int64_t image : shuffled) turns.emplace_back(seen[label_of(dataset, image)]++, image);
  std::ranges::stable_sort(turns, {}, &std::pair<int, int64_t>::first);
  std::vector<int64_t> queries;
  for (const auto& [turn, image] : turns) {
    if (std::ssize(queries) < count && !thumbnail_of(dataset, image).empty())
      queries.push_back(image);
  }
  return queries;
}

// The labels of `features` are positions in `sample`. Equally near images keep the data's order.
std::vector<Neighbour> nearest_to(int64_t query, const FeatureBlock& features,
                                  std::span<const int64_t> sample, int count) {
  const auto own =
      std::ranges::find(features.labels, query, [&](int32_t at) { return sample[at]; });
  if (own == features.labels.end()) return {};
  const auto query_row = static_cast<int>(own - features.labels.begin());
  const int64_t width = std::ssize(features.values) / features.rows();
  const auto dot = [&](int left, int right) {
    const float* first = &features.values[left * width];
    return std::inner_product(first, first + width, &features.values[right * width], 0.0,
                              std::plus(), std::multiplies<double>());
  };
  const double query_square = dot(query_row, query_row);
  std::vector<Neighbour> found;
  for (int row = 0; row < features.rows(); ++row) {
    if (row == query_row) continue;
    const double norms = std::sqrt(query_square * dot(row, row));
    found.push_back({sample[features.labels[row]], norms > 0 ? dot(query_row, row) / norms : 0});
  }
  std::ranges::stable_sort(found, std::greater(), &Neighbour::similarity);
  found.resize(std::min<size_t>(found.size(), count));
  return found;
}

// All ranks go through it together.
class NeighbourSearch {
 public:
  NeighbourSearch(const World& world, Console& console, const OptionSet& options,
                  const NeighbourOptions& wanted, std::span<const RecordedRun> runs)
      : world_(world), console_(console), options_(options), wanted_(wanted) {
    sets_ = wanted.data.empty() ? recorded_image_sets(runs)
                                : std::vector<ImageSet>{{wanted.data, "--data"}};
    world.sync_errors([&] {
      for (const RecordedRun& run : runs) {
        EncoderSource& source = encoders_.emplace_back(EncoderSource{run.name});
        if (!run.checkpoint) continue;
        source.data_record = run.checkpoint->dataset;
        for (const auto& path : run.folder.checkpoints()) source.checkpoints.push_back(path);
      }
    });
    world.broadcast(sets_);
    world.broadcast(encoders_);
  }

  Neighbours run() && {
    found_.runs.resize(encoders_.size());
    if (sets_.empty()) {
      note("there are no neighbours, because no run records where its images are. Give --data");
      return std::move(found_);
    }
    for (size_t i = 0; i < encoders_.size(); ++i) search(encoders_[i], found_.runs[i]);
    if (!found_.dataset && !open_failure_.empty() && !wanted_.data.empty())
      throw AgreedInputError(printable(open_failure_));
    if (!found_.dataset && !open_failure_.empty()) {
      note(
          "there are no neighbours, because no run's recorded images can be opened. Give --data "
          "to say where they are now");
    }
    world_.sync_errors([&] {
      if (world_.is_root()) describe_images();
    });
    return std::move(found_);
  }

 private:
  void note(std::string text) {
    if (std::ranges::count(found_.notes, text) == 0) found_.notes.push_back(std::move(text));
  }

  void search(const EncoderSource& source, RunNeighbours& result) {
    std::optional<TrainedModel> model = load(source, result.step);
    if (!model || (!found_.dataset && !choose_images(source, *model))) return;
    if (!device_) start_device();
    try {
      const FeatureBlock features = encode(source, *model);
      for (const int64_t query : found_.queries)
        result.rows.push_back(nearest_to(query, features, found_.sample, wanted_.count));
    } catch (const AgreedInputError& error) {
      note(fmt::format("{} has no neighbours: {}", source.name, error.what()));
    }
  }

  std::optional<TrainedModel> load(const EncoderSource& source, int64_t& step) {
    for (const std::string& path : source.checkpoints) {
      try {
        TrainedModel model = load_model_on_root(world_, console_, path);
        world_.broadcast(model.weights);
        step = std::stoll(path.substr(path.rfind('-') + 1));
        return model;
      } catch (const AgreedInputError& error) {
        note(fmt::format("{}: {}", source.name, error.what()));
      }
    }
    note(source.name + " has no neighbours, because it has no checkpoint that can be read");
    return std::nullopt;
  }

  // From the first set that opens.
  bool choose_images(const EncoderSource& source, const TrainedModel& model) {
    for (const ImageSet& set : sets_) {
      try {
        found_.dataset = set.open(world_, options_, model.data);
      } catch (const AgreedInputError& error) {
        open_failure_ = error.what();
        note(wanted_.data.empty()
                 ? fmt::format("cannot open {}: {}", set.origin, error.what())
                 : fmt::format("{} has no neighbours: {}", source.name, error.what()));
        continue;
      }
      found_.source = set;
      opened_for_ = source.data_record;
      for (const std::string& warning : found_.dataset->warnings()) note(warning);
      found_.sample = choose_at_most(found_.dataset->size(), wanted_.sample);
      world_.sync_errors([&] {
        if (world_.is_root())
          found_.queries = choose_queries(*found_.dataset, found_.sample, wanted_.queries);
      });
      std::ranges::sort(found_.sample);
      has_fresh_dataset_ = true;
      return true;
    }
    return false;
  }

  void start_device() {
    hardware_ = wanted_.hardware;
    if (hardware_.threads == 0)
      hardware_.threads = std::min(plan_threads(world_).threads, kMostDefaultThreads);
    Console silent(false, false);  // its advice is for long jobs
    device_ = open_device(world_, silent, hardware_);
  }

  // With the channels and the pixel range of this encoder. Listing a large folder takes long, so
  // encoders that were trained on the same data share it.
  Dataset dataset_for(const EncoderSource& source, const TrainedModel& model) {
    const Dataset& first = *found_.dataset;
    if (std::exchange(has_fresh_dataset_, false) ||
        (!opened_for_.empty() && source.data_record == opened_for_)) {
      return first;
    }
    Dataset own = found_.source.open(world_, options_, model.data);
    world_.sync_errors([&] {
      const auto is_same = [&](int64_t image) { return own.name(image) == first.name(image); };
      if (own.size() != first.size() || !std::ranges::all_of(found_.sample, is_same))
        throw InputError("it reads the data as other images than the first run does");
    });
    for (const std::string& warning : own.warnings()) note(warning);
    return own;
  }

  FeatureBlock encode(const EncoderSource& source, TrainedModel& model) {
    const Dataset dataset = dataset_for(source, model);
    check_channels(dataset, "the data", model.architecture.channels);
    settle_normalization(world_, dataset, model.format);
    LabelledImages list{found_.sample, std::vector<int32_t>(found_.sample.size())};
    std::iota(list.labels.begin(), list.labels.end(), 0);

    console_.say(
        printable(fmt::format("Encoding {} with {}", counted(list.size(), "image"), source.name)));
    EvalContext context(world_, console_, *device_, hardware_);
    const InferenceNetwork encoder = load_encoder(context, model, list.size());
    Console silent(false, false);
    EvalData data(silent, dataset);
    FeatureBlock features = gather_readable_rows(
        world_, FeatureReader(context, encoder, model.format, data, list).read());
    if (features.rows() < list.size()) {
      note(fmt::format("left out {} of the sample that could not be read",
                       counted(list.size() - features.rows(), "image")));
    }
    return features;
  }

  void describe_images() {
    std::set<int64_t> shown(found_.queries.begin(), found_.queries.end());
    for (const RunNeighbours& run : found_.runs) {
      for (const std::vector<Neighbour>& row : run.rows) {
        for (const Neighbour& neighbour : row) shown.insert(neighbour.image);
      }
    }
    for (const int64_t index : shown) {
      const Dataset& dataset = *found_.dataset;
      ShownImage& image = found_.images[index];
      image.name = dataset.name(index);
      image.png = thumbnail_of(dataset, index);
      if (const int32_t label = label_of(dataset, index); label != kNoLabel)
        image.label = dataset.labels().class_names[label];
    }
  }

  const World& world_;
  Console& console_;
  const OptionSet& options_;
  const NeighbourOptions& wanted_;
  std::vector<ImageSet> sets_;
  std::vector<EncoderSource> encoders_;
  DeviceOptions hardware_;
  std::optional<Device> device_;
  std::string opened_for_;  // the data record of the encoder that found_.dataset is read for
  bool has_fresh_dataset_ = false;  // and that encoder has yet to use it
  std::string open_failure_;
  Neighbours found_;
};

}  // namespace

void NeighbourOptions::declare(OptionSet& options) {
  options.group("Nearest neighbours");
  declare_data(options, data, "Images to search for the page's nearest neighbours")
      .by_default("the first of the runs' recorded data sets that can be opened");
  options.number("sample", sample, at_least(0, 100'000),
                 "Number of images that each run's encoder computes and searches, chosen at "
                 "random, the same way each time; 0 leaves the neighbours out");
  options.number("queries", queries, at_least(1, 100),
                 "Number of images whose neighbours are shown");
  options.number("neighbours", count, at_least(1, 32),
                 "Number of nearest neighbours that are shown for each of them");
  reading.declare(options);
  hardware.declare(options);
  options.at("threads").by_default("the rank's share of the cores, at most 4");
}

Neighbours find_neighbours(const World& world, Console& console, const OptionSet& options,
                           const NeighbourOptions& wanted, std::span<const RecordedRun> runs) {
  return wanted.sample == 0 ? Neighbours()
                            : NeighbourSearch(world, console, options, wanted, runs).run();
}

}  // namespace simclr
